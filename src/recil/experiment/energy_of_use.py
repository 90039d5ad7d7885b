"""Measures the energy of use, which is the energy of one prediction by the final model."""

from datetime import UTC, datetime
from itertools import cycle

from recil import metric
from recil.energy.clock import now_s
from recil.energy.window import JOULES_PER_KWH
from recil.experiment.metering import Metering
from recil.experiment.setup import Setup
from recil.models.export import Runtime
from recil.runs.folder import MODEL, Run
from recil.runs.results import InferenceRecord
from recil.support.logs import log

_PHOTOS = 64
# Meters lag, so the predictions start this long before the metered window opens.
_LEAD_S = 1.5


def inference_duration_s(seconds: float, source: str | None) -> float:
    """Return how long the measurement takes, or 0 if it is skipped.

    It is skipped with NVML alone, which cannot see the CPU that ONNX Runtime runs on.
    """
    return _LEAD_S + seconds if seconds and source not in (None, "nvml") else 0


def measure_inference(setup: Setup, run: Run, metering: Metering) -> None:
    """Meter the final model as it predicts one photo at a time, as on a production line."""
    origin, last = metering.origin, run.results.tasks[-1]
    seconds = setup.settings.inference_seconds
    if not (origin and seconds and last.is_deployable):
        return
    if not inference_duration_s(seconds, origin.source):
        log.warning(
            "predictions are not metered: the ONNX model runs on the CPU, which NVML cannot see"
        )
        return

    log.info(f"Metering the final model's predictions for {seconds:g} s")
    _, val = setup.loaders()
    pixels = val.pixels(val.ids_of(range(len(setup.catalog.classes)))[:_PHOTOS])
    runtime, photos = Runtime(run.folder / MODEL), cycle(pixels.split(1))

    def predict_until(end_s: float) -> int:
        images = 0
        while not images or now_s() < end_s:
            runtime.logits(next(photos))
            images += 1
        return images

    predict_until(now_s() + _LEAD_S)
    with metering.window() as window:
        images = predict_until(window.start_s + seconds)
    metrics, flags = metering.measurements(window)
    net_kwh = metrics.get(metric.ENERGY_NET_KWH)
    run.results.inference = InferenceRecord(
        task=last.task,
        started=datetime.fromtimestamp(window.start_s, UTC),
        seconds=window.end_s - window.start_s,
        images=images,
        energy=origin,
        net_j=None if net_kwh is None else net_kwh * JOULES_PER_KWH,
        flags=flags,
    )
    run.save()
