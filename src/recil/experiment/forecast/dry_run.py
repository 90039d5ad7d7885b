"""Forecasts a run instead of starting it."""

from dataclasses import replace

from recil.config.joint_updates import JointUpdates
from recil.config.settings import Settings
from recil.data.pixel_cap import using_pixels
from recil.energy.baseline import measure_baseline, stored_baseline
from recil.energy.meter import Meter
from recil.energy.recorder import Recorder, recording
from recil.experiment.energy_of_use import inference_duration_s
from recil.experiment.forecast.forecast import Forecast, forecast_tasks
from recil.experiment.forecast.pace import measure_pace
from recil.experiment.forecast.stopwatch import Stopwatch
from recil.experiment.metering import opened_meter
from recil.experiment.setup import Setup, set_up
from recil.support.host import free_bytes, home_folder
from recil.support.logs import log
from recil.training.device import choose_device, explaining_memory, start_device

_SECONDS_EACH = 3  # long enough for a smart plug to give a few readings of each phase
_BRIEF_BASELINE_S = 3


@using_pixels()
@explaining_memory()
def forecast_run(settings: Settings) -> Forecast:
    device = choose_device(settings.device)
    with opened_meter(settings.meter, device, "a forecast") as meter:
        return forecast_setup(set_up(settings, device), meter)


def forecast_setup(setup: Setup, meter: Meter | None, first: int = 0) -> Forecast:
    """Forecast the tasks from `first` on."""
    settings = setup.settings
    log.info(f"Timing a few steps on {setup.computing}")
    stopwatch = Stopwatch(setup.device, _SECONDS_EACH)
    if meter is None:
        return _without_energy(setup, stopwatch, first)
    with recording(meter) as recorder:
        idle_w, baseline_s = _idle(recorder, settings)
        return replace(
            _without_energy(setup, stopwatch, first),
            baseline_s=baseline_s,
            inference_s=inference_duration_s(settings, meter.source),
            energy_source=meter.source,
            load_w=_mean_w(recorder, stopwatch.spans),
            idle_w=idle_w,
        )


def _without_energy(setup: Setup, stopwatch: Stopwatch, first: int) -> Forecast:
    start_device(setup.device)
    pace = measure_pace(setup, stopwatch, first)
    start = max(number for number in range(first + 1) if setup.task(number).is_joint)
    tasks = forecast_tasks(setup, pace, setup.new_method(), first, setup.task(first), first - start)
    caveats = []
    if JointUpdates.parse(setup.settings.joint_update).below_percent:
        caveats.append("the forecast leaves out joint updates that a fall in accuracy triggers")
    if setup.settings.deploy_precision != "fp32":
        caveats.append("the forecast is of a model in fp32, and leaves out quantising it")
    folder = setup.settings.out or home_folder("runs")
    if max(task.disk_bytes for task in tasks) > free_bytes(folder):
        caveats.append(f"{folder} has only {free_bytes(folder) / 1e9:.2f} GB free")
    memory_kind = "GPU memory" if setup.device.type == "cuda" else "memory"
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
