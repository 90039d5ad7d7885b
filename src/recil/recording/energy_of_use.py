"""Measures the energy of use, which is the energy of one prediction by the final model."""

import math
import time
from collections.abc import Callable
from datetime import UTC, datetime
from itertools import cycle

from PIL import Image

from recil import metric
from recil.config.settings import Settings
from recil.data.decoding import Decoded, Framing
from recil.data.disturbances import Pixels
from recil.data.framing import framing_of
from recil.data.inputs import Inputs
from recil.data.photo import Photo
from recil.data.pixel_store import open_store
from recil.energy.clock import now_s
from recil.energy.metering import NO_POWER_RISE_FLAG, Metering
from recil.inference.candidate import noise_like
from recil.inference.precision import evenly_spaced
from recil.inference.predictor import ModelPredictor
from recil.logs import log
from recil.models.onnx_runner import Model
from recil.recording.recorder import Recorder
from recil.runs.folder import MODEL, Run
from recil.runs.results import InferenceRecord
from recil.units import JOULES_PER_KWH

_PHOTOS = 64
# Meters lag, so the predictions start this long before the metered window opens.
_LEAD_S = 1.5
_FEWEST_AT_A_STATION = 3


def inference_duration_s(settings: Settings, source: str | None) -> float:
    """Return how long the measurements take, or 0 if they are skipped.

    They are skipped with NVML alone, which cannot see the CPU that ONNX Runtime runs on.
    """
    if not settings.inference_seconds or source in (None, "nvml"):
        return 0
    rate = settings.predictions_per_second
    at_station_s = _LEAD_S + _station_predictions(settings, rate) / rate if rate else 0
    return _LEAD_S + settings.inference_seconds + at_station_s


def measure_inference(recorder: Recorder, inputs: Inputs) -> None:
    """Meter the final model as it predicts one photo at a time, as on a production line.

    A measurement of an earlier model is kept if that costs the same.
    """
    run = recorder.run
    metering = recorder.metering
    origin = metering.origin
    results = run.results
    settings = inputs.settings
    if not (origin and settings.inference_seconds and results.tasks[-1].is_deployable):
        return
    if not inference_duration_s(settings, origin.source):
        log.warning(
            "predictions are not metered: the ONNX model runs on the CPU, which NVML cannot see"
        )
        return

    def is_due(window: InferenceRecord | None) -> bool:
        return not (window and results.holds_for_last_model(window))

    if is_due(results.inference):
        log.info(f"Metering the final model's predictions for {settings.inference_seconds:g} s")
        results.inference = _back_to_back(inputs, run, metering)
    rate = settings.predictions_per_second
    if rate and is_due(results.station):
        log.info(f"Metering {rate:g} predictions a second, with decoding")
        results.station = _at_a_station(inputs, run, metering, rate)
    run.save()


def _back_to_back(inputs: Inputs, run: Run, metering: Metering) -> InferenceRecord:
    model = Model(run.folder / MODEL)
    photos = cycle([pixels for _, pixels in _real_mix(inputs, run, model)])

    def predict_for(seconds: float) -> int:
        end_s = now_s() + seconds
        images = 0
        while not images or now_s() < end_s:
            model.judge(next(photos))
            images += 1
        return images

    predict_for(_LEAD_S)
    return _metered(run, metering, lambda: predict_for(inputs.settings.inference_seconds))


def _at_a_station(
    inputs: Inputs, run: Run, metering: Metering, rate: float
) -> InferenceRecord | None:
    model = Model(run.folder / MODEL)
    photos = cycle(_real_mix(inputs, run, model))
    predictor = ModelPredictor(lambda: model)

    def load_next(framing: Framing) -> Decoded:
        photo, pixels = next(photos)
        decoded = inputs.catalog.source.load(photo.file, framing)
        return decoded._replace(square=Image.fromarray(pixels))

    def predict(count: int) -> int:
        start_s = now_s()
        done = 0
        while now_s() < start_s + count / rate and done < count:  # the rate may be out of reach
            look = predictor.look(load_next)
            if look.prediction.fault:
                raise OSError(look.prediction.fault)
            done += 1
            time.sleep(max(0, start_s + done / rate - now_s()))
        return done

    try:
        predict(math.floor(_LEAD_S * rate))
        time.sleep(_LEAD_S % (1 / rate))  # so that the back-to-back load has left the meter
        window = _metered(
            run, metering, lambda: predict(_station_predictions(inputs.settings, rate))
        )
    except OSError as error:
        log.warning(f"the predictions at {rate:g} a second are not metered: {error}")
        return None
    # A waiting station is nearly idle, which says nothing against the meter.
    window.flags = [flag for flag in window.flags if flag != NO_POWER_RISE_FLAG]
    return window


def _real_mix(inputs: Inputs, run: Run, model: Model) -> list[tuple[Photo, Pixels]]:
    """Return some photos with pixels to predict on, of which as many are doubtful as in use.

    A model seldom doubts its training photos. Noise takes the place of some, and costs the same as
    any doubtful photo.
    """
    present = [photo for photo in inputs.catalog.train if photo.file in inputs.rows]
    photos = inputs.validation_photos or present
    photos = [photos[index] for index in evenly_spaced(_PHOTOS, len(photos))]
    store = open_store(framing_of(inputs.settings))
    pixels = [store.read(inputs.rows[photo.file]) for photo in photos]

    if percent := run.results.tasks[-1].metrics.get(metric.MODEL_DOUBTFUL_PERCENT):
        clear = [index for index, photo in enumerate(pixels) if not model.judge(photo).is_doubtful]
        surplus = len(clear) - round(len(photos) * (1 - percent / 100))
        for place in evenly_spaced(max(0, surplus), len(clear)):
            pixels[clear[place]] = noise_like(pixels[0])
    return list(zip(photos, pixels, strict=True))


def _station_predictions(settings: Settings, rate: float) -> int:
    return max(_FEWEST_AT_A_STATION, round(settings.inference_seconds * rate))


def _metered(run: Run, metering: Metering, predict: Callable[[], int]) -> InferenceRecord:
    assert metering.origin
    with metering.window() as window:
        start_cpu_s = time.thread_time()  # the model has no other thread, but the meter has
        images = predict()
        cpu_s = time.thread_time() - start_cpu_s
    metrics, flags = metering.measurements(window)
    net_kwh = metrics.get(metric.ENERGY_NET_KWH)
    return InferenceRecord(
        task=run.results.tasks[-1].task,
        started=datetime.fromtimestamp(window.start_s, UTC),
        seconds=window.end_s - window.start_s,
        images=images,
        energy=metering.origin,
        net_j=None if net_kwh is None else net_kwh * JOULES_PER_KWH,
        cpu_s=cpu_s,
        flags=flags,
    )
