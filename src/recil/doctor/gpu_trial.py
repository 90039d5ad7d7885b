"""`recil doctor --test-gpu`: makes small real runs on a GPU, and compares them with the CPU's."""

import math
import platform
import statistics
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import Any, NamedTuple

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
from recil.training.device import choose_device, gpu_uuids, start_device
from recil.version import __version__

# Rounding, as with another thread count, moves the losses by up to 1%. A real fault, such as a
# tenth of the learning rate, moves them by 5 to 30%.
MAX_LOSS_GAP = 0.03

# A low learning rate keeps rounding errors from growing. Each task has a short last batch.
SHORT_TRIAL: dict[str, Any] = {
    "increments": "4,2",
    "batch_size": 20,
    "lr": 0.001,
    "epoch_scale": 0.02,
}
# It has enough steps for a CUDA graph in each task.
GRAPH_TRIAL: dict[str, Any] = {
    "method": "icarl",
    "increments": "4,4",
    "batch_size": 13,
    "lr": 0.0003,
    "epoch_scale": 0.08,
}

_NVML_TRIAL_S = 2
_REPORT_BUG = "Please send these lines as a bug report. Meanwhile, give --device cpu."


class _Trial(NamedTuple):
    """A run on the device, and a control run that must have the same losses."""

    title: str
    options: dict[str, Any]
    control_changes: dict[str, Any]  # the options in which the control run differs
    needs_graph: bool = False


_TRIALS = (
    _Trial(
        title="PODNet, reference engine, beside the CPU",
        options=SHORT_TRIAL | {"engine": "reference"},
        control_changes={"device": "cpu"},
    ),
    _Trial(
        title="PODNet, fast engine, beside the CPU",
        options=SHORT_TRIAL,
        control_changes={"device": "cpu"},
    ),
    _Trial(
        title="a CUDA graph beside single kernels",
        options=GRAPH_TRIAL,
        control_changes={"cuda_graphs": False},
        needs_graph=True,
    ),
)


def check_gpu(device_name: str) -> Iterator[CheckResult]:
    """Test the GPU that `--device` names.

    The results are meant for a bug report, so they describe the machine without its name or paths.
    """
    yield CheckResult("ok", _describe_versions())
    device = start_device(choose_device(device_name))
    if device.type != "cuda":
        raise InputError("There is no GPU to test.", "Leave --test-gpu out.")

    gpu = torch.cuda.get_device_properties(device)
    (uuid,) = gpu_uuids(device)
    yield CheckResult(
        "ok",
        f"{gpu.name}, sm_{gpu.major}{gpu.minor}, {gpu.total_memory / 1e9:.0f} GB, "
        f"power limit {gpu_power_limit_w(uuid)} W, CPU governor {cpu_governor()}",
    )
    yield from check_training(str(device))
    yield _check_nvml(uuid)


def check_training(device: str) -> Iterator[CheckResult]:
    """Yield whether training on the device agrees with the CPU, and with itself without graphs."""
    with TemporaryDirectory() as folder, without_tf32():
        for trial in _TRIALS:
            options: dict[str, Any] = trial.options | {"device": device}
            control_options = options | trial.control_changes
            try:
                run = trial_run(Path(folder), **options)
                control = trial_run(Path(folder), **control_options)
            except Exception as error:  # whatever fails here belongs in the report
                text = f"{trial.title}: {type(error).__name__}: {reason_for(error)}"
                yield CheckResult("fault", text, _REPORT_BUG)
            else:
                yield _compare_runs(trial, run, control)


def trial_run(folder: Path, on_task: TaskHook | None = None, **options: Any) -> Run:
    """Learn a few classes of the demo data with a tiny network, in a new folder inside `folder`."""
    defaults = {"data": "demo", "precision": "fp32", "meter": "none", "out": mkdtemp(dir=folder)}
    settings = resolve_settings("custom", defaults | options)
    return start_run(settings, on_task, publishes=False)


@contextmanager
def without_tf32() -> Iterator[None]:
    """Keep a GPU's convolutions in full fp32 during the block, as the CPU's are."""
    was_allowed = torch.backends.cudnn.allow_tf32
    torch.backends.cudnn.allow_tf32 = False
    try:
        yield
    finally:
        torch.backends.cudnn.allow_tf32 = was_allowed


def loss_gap(run: Run, control: Run) -> float:
    """Return the mean relative difference between two runs' losses in the same epoch.

    It is infinite if any loss is not finite.
    """
    gaps = []
    for loss, control_loss in zip(_epoch_losses(run), _epoch_losses(control), strict=True):
        gap = abs(loss - control_loss) / max(abs(control_loss), 1e-3)
        if not math.isfinite(gap):
            return math.inf
        gaps.append(gap)
    return statistics.fmean(gaps) if gaps else 0.0


def graph_uses(run: Run) -> set[str | None]:
    """Return what has become of the CUDA graph in the run's phases."""
    return {phase.cuda_graph for task in run.results.tasks for phase in task.phases}


def _epoch_losses(run: Run) -> list[float]:
    losses = []
    for task in run.results.tasks:
        for phase in task.phases:
            losses += phase.total_loss
    return losses


def _compare_runs(trial: _Trial, run: Run, control: Run) -> CheckResult:
    gap = loss_gap(run, control)
    train_s = run.results.summary[metric.SUMMARY_TIME_TRAIN_S]
    control_train_s = control.results.summary[metric.SUMMARY_TIME_TRAIN_S]
    text = f"{trial.title}: losses within {gap:.2%}, {control_train_s / train_s:.2f} times as fast"

    if metric.MODEL_ONNX_MB not in run.results.tasks[-1].metrics:
        return CheckResult("fault", f"{text}, but no model was exported", _REPORT_BUG)
    if gap > MAX_LOSS_GAP:
        return CheckResult("fault", text, _REPORT_BUG)
    if trial.needs_graph and graph_uses(run) != {"replayed"}:
        remedy = "Please send these lines as a bug report. Meanwhile, give --cuda-graphs false."
        return CheckResult("fault", f"{trial.title}: no graph was replayed", remedy)
    return CheckResult("ok", text)


def _check_nvml(uuid: str) -> CheckResult:
    try:
        with closing(open_gpu_counter(uuid)) as counter:
            before_j = counter.joules()
            time.sleep(_NVML_TRIAL_S)
            power_w = (counter.joules() - before_j) / _NVML_TRIAL_S
    except MeterError as error:
        remedy = "Give --meter a plug's URL."
        return CheckResult("warning", f"NVML gives no energy: {error}", remedy)
    return CheckResult("ok" if power_w > 0 else "fault", f"NVML counts {power_w:,.0f} W")


def _describe_versions() -> str:
    try:
        driver = installed_driver()
    except MeterError:  # choosing the device reports it
        driver = None
    driver_version = driver.version if driver else None
    return (
        f"recil {__version__}, Python {platform.python_version()}, torch {torch.__version__}, "
        f"CUDA {torch.version.cuda}, driver {driver_version}, {platform.platform()}"
    )
