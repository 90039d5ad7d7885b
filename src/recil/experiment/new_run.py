"""Names a new run, and saves its settings, data split and initial weights."""

import os
import platform
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil
import torch

from recil.config.paths import method_name
from recil.data.layout import as_text
from recil.energy.nvml import gpu_power_limit_w
from recil.experiment.setup import Setup
from recil.runs.checkpoint import save_tensors
from recil.runs.claim import claimed, require_unused
from recil.runs.folder import INITIAL_WEIGHTS, SPLIT, Run
from recil.runs.naming import default_folder, unique_name
from recil.runs.results import Results
from recil.runs.split_file import save_split
from recil.runs.tracking.link import Link
from recil.support.host import cpu_governor, host_name, source_digest
from recil.training.device import gpu_uuid
from recil.version import __version__


@contextmanager
def created_run(setup: Setup, link: Link | None) -> Iterator[Run]:
    """Create a new run's folder and yield the run. The folder is locked during the block."""
    name = _name(setup)
    folder = setup.settings.out or default_folder(name)
    settings = setup.settings.model_dump(mode="json")
    settings["method_settings"] = setup.method_settings.model_dump(mode="json")
    warnings = setup.catalog.warnings + (setup.test.warnings if setup.test else [])
    results = Results(
        name=name,
        settings=settings,
        environment=describe_environment(setup),
        synthetic_data=setup.catalog.source.synthetic,
        increments=setup.catalog.increments,
        mlflow=link,
        data_warnings=list(map(as_text, warnings)),
    )
    with claimed(folder):
        require_unused(folder)  # another run may have taken it since the first check
        save_split(setup.catalog, folder / SPLIT)
        backbone = setup.initial_backbone
        save_tensors(folder / INITIAL_WEIGHTS, backbone.state_dict(), backbone.description)
        run = Run(folder, results)
        run.save()  # last, so that a folder with a `results.json` can always be resumed
        yield run


def _name(setup: Setup) -> str:
    """Return a run name with the most distinctive parts first, since MLflow truncates names."""
    settings = setup.settings
    folder = as_text(settings.out.name) if settings.out else ""
    # The folders of a study's runs are named after the method or the context already.
    is_own_word = method_name(settings.method) not in folder and folder != settings.train_context
    return unique_name(
        method_name(settings.method),
        f"s{settings.seed}",
        settings.context or settings.train_context,
        folder if is_own_word else None,
        settings.experiment + (f".{settings.sequence}" if settings.sequence else ""),
        setup.catalog.source.name,
    )


def describe_environment(setup: Setup) -> dict[str, object]:
    uuid = gpu_uuid(setup.device)
    power_settings = {
        "cpu_governor": cpu_governor(),
        "gpu_power_limit_w": gpu_power_limit_w(uuid) if uuid else None,
    }
    return {
        "version": __version__,
        "source_digest": source_digest(),
        "method_sha256": setup.method_sha256,
        "host": host_name(),
        "in_container": "RECIL_CONTAINER" in os.environ,
        "platform": platform.platform(),
        "python": platform.python_version(),
        "torch": str(torch.__version__),
        "device": torch.cuda.get_device_name(setup.device) if uuid else "cpu",
        "cpu": _cpu_name(),
        "threads": torch.get_num_threads(),
        "memory_gb": round(psutil.virtual_memory().total / 1e9, 1),
        **{name: value for name, value in power_settings.items() if value},
    }


def _cpu_name() -> str:
    cpu_info = Path("/proc/cpuinfo")
    model = cpu_info.exists() and re.search(r"model name\s*: (.*)", cpu_info.read_text())
    return model[1] if model else platform.machine()
