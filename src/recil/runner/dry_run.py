"""Forecasts a run instead of starting it."""

from dataclasses import replace

from recil.config.schedules import JointUpdates
from recil.config.settings import RunRequest, Settings
from recil.data.pixel_cap import using_pixels
from recil.energy.baseline import measure_when_idle, stated_idle_w, stored_baseline
from recil.energy.http_meter import HttpMeter
from recil.energy.meter import Meter
from recil.energy.sampler import PowerSampler, sampling
from recil.energy.sources import opened_meter
from recil.errors import explaining_memory
from recil.host import Gpu, free_bytes, home_folder
from recil.logs import log
from recil.recording.energy_of_use import inference_duration_s
from recil.runner.pipelines import Pipeline, gpu_for, new_pipeline
from recil.runs.folder import require_unused
from recil.runs.forecast import Forecast, Stopwatch

# For how long each phase is timed. A plug needs longer, to give a few readings of it.
_SECONDS_EACH = 0.4
_SECONDS_EACH_WITH_A_PLUG = 3
_BRIEF_BASELINE_S = 3


@using_pixels()
@explaining_memory()
def forecast_run(request: RunRequest) -> Forecast:
    """Check all that the run would, time a few steps, and forecast its tasks."""
    settings = request.settings()
    if settings.out:
        require_unused(settings.out)
    with opened_meter(settings.meter, gpu_for(settings), "a forecast") as meter:
        return forecast_pipeline(new_pipeline(settings), meter)


def forecast_pipeline(pipeline: Pipeline, meter: Meter | None, first: int = 0) -> Forecast:
    """Forecast the tasks from number `first` on."""
    settings = pipeline.inputs.settings
    has_plug = isinstance(meter, HttpMeter)
    stopwatch = Stopwatch(pipeline.gpu, _SECONDS_EACH_WITH_A_PLUG if has_plug else _SECONDS_EACH)
    log.info(f"Timing a few steps on {pipeline.computing}")
    if meter is None:
        return _without_energy(pipeline, stopwatch, first)
    with sampling(meter) as sampler:
        idle_w, baseline_s = _idle(sampler, settings, pipeline.gpu)
        return replace(
            _without_energy(pipeline, stopwatch, first),
            baseline_s=baseline_s,
            inference_s=inference_duration_s(settings, meter.source),
            energy_source=meter.source,
            load_w=_mean_w(sampler, stopwatch.spans),
            idle_w=idle_w,
        )


def _without_energy(pipeline: Pipeline, stopwatch: Stopwatch, first: int) -> Forecast:
    if pipeline.gpu:
        pipeline.gpu.start()
    tasks = pipeline.forecast(first, stopwatch)
    settings = pipeline.inputs.settings
    caveats = []
    if JointUpdates.parse(settings.joint_update).below_percent:
        caveats.append("the forecast leaves out joint updates that a fall in accuracy triggers")
    if settings.deploy_precision != "fp32":
        caveats.append("the forecast is of a model in fp32, and leaves out quantising it")
    folder = settings.out or home_folder("runs")
    if max(task.disk_bytes for task in tasks) > free_bytes(folder):
        caveats.append(f"{folder} has only {free_bytes(folder) / 1e9:.2f} GB free")
    memory_kind = "GPU memory" if pipeline.gpu else "memory"
    return Forecast(tasks, memory_kind, caveats=caveats)


def _idle(sampler: PowerSampler, settings: Settings, gpu: Gpu | None) -> tuple[float, float]:
    """Return the idle power in watts, and the seconds that the run will spend measuring it."""
    stated_w = stated_idle_w(sampler.meter, settings)
    if stated_w is not None:
        return stated_w, 0
    if stored := stored_baseline(sampler.meter):
        is_too_short = stored.seconds < settings.baseline_seconds
        return stored.watts, settings.baseline_seconds if is_too_short else 0.0
    brief = measure_when_idle(sampler, _BRIEF_BASELINE_S, gpu)
    return brief.watts, settings.baseline_seconds


def _mean_w(sampler: PowerSampler, spans: list[tuple[float, float]]) -> float | None:
    integrals = [sampler.integrate(*span) for span in spans]
    covered_s = sum(integral.covered_s for integral in integrals)
    return sum(integral.joules for integral in integrals) / covered_s if covered_s else None
