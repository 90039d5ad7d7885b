"""Tries a GPU with small real runs, and holds each to the same run on the CPU."""

import math
import platform
import statistics
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import Any

import torch

from recil import metric
from recil.config.resolve import resolve_settings
from recil.energy.meter import MeterError
from recil.energy.nvml import gpu_power_limit_w, installed_driver, open_gpu_counter
from recil.errors import InputError, reason_for
from recil.host import cpu_governor
from recil.reports.check_result import CheckResult
from recil.runner.pipelines import start_run
from recil.runs.folder import Run
from recil.runs.results import TaskHook
from recil.training.device import choose_device, gpu_uuid, start_device
from recil.version import __version__

# Another thread count's rounding moves the losses by up to 1%, and a tenth of the rate by 5 to 30%.
MOST_LOSS_GAP = 0.03
# A slow rate keeps rounding from growing. Each task has a short last batch.
SHORT: dict[str, Any] = {"increments": "4,2", "batch_size": 20, "lr": 0.001, "epoch_scale": 0.02}
# With enough steps for a CUDA graph in each task.
LONG: dict[str, Any] = {
    "method": "icarl",
    "increments": "4,4",
    "batch_size": 13,
    "lr": 0.0003,
    "epoch_scale": 0.08,
}
_NVML_TRIAL_S = 2
_REPORT = "Please send these lines as a bug report. Meanwhile, give --device cpu."


def trial_run(folder: Path, on_task: TaskHook | None = None, **options: Any) -> Run:
    """Learn a few drawn parts with a tiny network, in a new folder inside `folder`."""
    fixed = {"data": "demo", "precision": "fp32", "meter": "none", "out": mkdtemp(dir=folder)}
    return start_run(resolve_settings("custom", fixed | options), on_task, publishes=False)


@contextmanager
def without_tf32() -> Iterator[None]:
    """Keep a GPU's convolutions in full fp32 during the block, as the CPU's are."""
    before, torch.backends.cudnn.allow_tf32 = torch.backends.cudnn.allow_tf32, False
    try:
        yield
    finally:
        torch.backends.cudnn.allow_tf32 = before


def loss_gap(run: Run, other: Run) -> float:
    """Return the mean relative difference between two runs' losses in the same epoch."""
    ours, theirs = (
        [loss for task in one.results.tasks for phase in task.phases for loss in phase.total_loss]
        for one in (run, other)
    )
    gaps = [
        abs(own - their) / max(abs(their), 1e-3) for own, their in zip(ours, theirs, strict=True)
    ]
    return statistics.fmean(gaps or [0]) if all(map(math.isfinite, gaps)) else math.inf


def try_gpu(asked: str) -> Iterator[CheckResult]:
    """Describe the machine, without its name or paths, and try the GPU that `--device` asks for."""
    yield CheckResult("ok", _versions())
    device = start_device(choose_device(asked))
    if device.type != "cuda":
        raise InputError("There is no GPU to test.", "Leave --test-gpu out.")
    gpu, uuid = torch.cuda.get_device_properties(device), str(gpu_uuid(device))
    yield CheckResult(
        "ok",
        f"{gpu.name}, sm_{gpu.major}{gpu.minor}, {gpu.total_memory / 1e9:.0f} GB, "
        f"power limit {gpu_power_limit_w(uuid)} W, CPU governor {cpu_governor()}",
    )
    yield from try_training(str(device))
    yield _try_nvml(uuid)


def _try_nvml(uuid: str) -> CheckResult:
    try:
        with closing(open_gpu_counter(uuid)) as counter:
            before_j = counter.joules()
            time.sleep(_NVML_TRIAL_S)
            power_w = (counter.joules() - before_j) / _NVML_TRIAL_S
    except MeterError as error:
        return CheckResult(
            "warning", f"NVML gives no energy: {error}", "Give --meter a plug's URL."
        )
    return CheckResult("ok" if power_w > 0 else "fault", f"NVML counts {power_w:,.0f} W")


def try_training(device: str) -> Iterator[CheckResult]:
    """Yield whether training on the device agrees with the CPU, and with itself without graphs."""
    trials: dict[str, tuple[dict[str, Any], dict[str, Any]]] = {
        "PODNet, reference engine, beside the CPU": (
            SHORT | {"engine": "reference"},
            {"device": "cpu"},
        ),
        "PODNet, fast engine, beside the CPU": (SHORT, {"device": "cpu"}),
        "a CUDA graph beside single kernels": (LONG, {"cuda_graphs": False}),
    }
    with TemporaryDirectory() as name, without_tf32():
        for title, (options, of_other) in trials.items():
            on_gpu: dict[str, Any] = options | {"device": device}
            try:
                run = trial_run(Path(name), **on_gpu)
                other = trial_run(Path(name), **on_gpu | of_other)
            except Exception as error:  # whatever fails here belongs in the report
                yield CheckResult(
                    "fault", f"{title}: {type(error).__name__}: {reason_for(error)}", _REPORT
                )
            else:
                yield _agreement(title, run, other)


def _agreement(title: str, run: Run, other: Run) -> CheckResult:
    gap = loss_gap(run, other)
    own_s, other_s = (one.results.summary[metric.SUMMARY_TIME_TRAIN_S] for one in (run, other))
    text = f"{title}: losses within {gap:.2%}, {other_s / own_s:.2f} times as fast"
    if metric.MODEL_ONNX_MB not in run.results.tasks[-1].metrics:
        return CheckResult("fault", f"{text}, but no model was exported", _REPORT)
    return CheckResult("ok", text) if gap <= MOST_LOSS_GAP else CheckResult("fault", text, _REPORT)


def _versions() -> str:
    driver = None
    with suppress(MeterError):  # choosing the device reports it
        driver = installed_driver()
    return (
        f"recil {__version__}, Python {platform.python_version()}, torch {torch.__version__}, "
        f"CUDA {torch.version.cuda}, driver {driver and driver.version}, {platform.platform()}"
    )
