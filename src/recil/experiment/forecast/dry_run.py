"""Forecasts a run instead of starting it."""

from dataclasses import replace

from recil.config.joint_updates import JointUpdates
from recil.config.settings import Settings
from recil.data.pixel_cap import using_pixels
from recil.energy.baseline import measure_baseline, stored_baseline
from recil.energy.meter import Meter
from recil.energy.recorder import Recorder, recording
from recil.experiment.energy_of_use import inference_duration_s
from recil.experiment.forecast.forecast import Forecast, Stopwatch
from recil.experiment.learner import Learner, learner_type
from recil.experiment.metering import opened_meter
from recil.runs.claim import require_unused
from recil.support.errors import explaining_memory
from recil.support.host import Gpu, free_bytes, home_folder
from recil.support.logs import log

_SECONDS_EACH = 3  # long enough for a smart plug to give a few readings of each phase
_BRIEF_BASELINE_S = 3


@using_pixels()
@explaining_memory()
def forecast_run(settings: Settings) -> Forecast:
    if settings.out:
        require_unused(settings.out)
    kind = learner_type(settings)
    with opened_meter(settings.meter, gpu := kind.gpu_for(settings), "a forecast") as meter:
        return forecast_with(kind.for_new_run(settings), meter, gpu)


def forecast_with(
    learner: Learner, meter: Meter | None, gpu: Gpu | None, first: int = 0
) -> Forecast:
    """Forecast the tasks from `first` on."""
    settings, stopwatch = learner.inputs.settings, Stopwatch(gpu, _SECONDS_EACH)
    log.info(f"Timing a few steps on {learner.computing}")
    if meter is None:
        return _without_energy(learner, gpu, stopwatch, first)
    with recording(meter) as recorder:
        idle_w, baseline_s = _idle(recorder, settings)
        return replace(
            _without_energy(learner, gpu, stopwatch, first),
            baseline_s=baseline_s,
            inference_s=inference_duration_s(settings, meter.source),
            energy_source=meter.source,
            load_w=_mean_w(recorder, stopwatch.spans),
            idle_w=idle_w,
        )


def _without_energy(
    learner: Learner, gpu: Gpu | None, stopwatch: Stopwatch, first: int
) -> Forecast:
    if gpu:
        gpu.start()
    settings, tasks = learner.inputs.settings, learner.forecast(first, stopwatch)
    caveats = []
    if JointUpdates.parse(settings.joint_update).below_percent:
        caveats.append("the forecast leaves out joint updates that a fall in accuracy triggers")
    if settings.deploy_precision != "fp32":
        caveats.append("the forecast is of a model in fp32, and leaves out quantising it")
    folder = settings.out or home_folder("runs")
    if max(task.disk_bytes for task in tasks) > free_bytes(folder):
        caveats.append(f"{folder} has only {free_bytes(folder) / 1e9:.2f} GB free")
    memory_kind = "GPU memory" if gpu else "memory"
    return Forecast(tasks, memory_kind, caveats=caveats)


def _idle(recorder: Recorder, settings: Settings) -> tuple[float, float]:
    """Return the idle power in watts, and the seconds that the run will spend measuring it."""
    if settings.baseline_watts is not None:
        return settings.baseline_watts, 0
    if stored := stored_baseline(recorder.meter):
        is_too_short = stored.seconds < settings.baseline_seconds
        return stored.watts, settings.baseline_seconds if is_too_short else 0.0
    brief = measure_baseline(recorder, _BRIEF_BASELINE_S, lambda seconds: None)
    return brief.watts, settings.baseline_seconds


def _mean_w(recorder: Recorder, spans: list[tuple[float, float]]) -> float | None:
    integrals = [recorder.integrate(*span) for span in spans]
    covered_s = sum(integral.covered_s for integral in integrals)
    return sum(integral.joules for integral in integrals) / covered_s if covered_s else None
