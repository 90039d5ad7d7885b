"""How soon a station notices a dimmed or blurred camera, and how often it does so for no cause.

    python benchmarks/drift_trial.py RUN PHOTOS

PHOTOS are labelled photos that RUN has not learned. Each trial takes them in a seeded order.
"""

import io
import random
import sys
from collections import Counter
from functools import partial
from pathlib import Path
from statistics import median

from PIL import Image, ImageEnhance, ImageFilter

from recil.data.appearance import appearance_of
from recil.runs.class_summaries import complete_class_summaries
from recil.runs.folder import Run
from recil.station.answer_log import AnswerLog
from recil.station.drift import WINDOW, DriftDetector, UsualFigures
from recil.station.settings import ServeSettings
from recil.station.station import StationService

ORDERS = 20
MAX_DISTURBED_PHOTOS = 120


def dimmed(photo, gain):
    return ImageEnhance.Brightness(photo).enhance(gain)


def blurred(photo, share):
    return photo.filter(ImageFilter.GaussianBlur(share * max(photo.size)))


CAMERAS = {
    "dimmed to 50%": partial(dimmed, gain=0.5),
    "dimmed to 65%": partial(dimmed, gain=0.65),
    "blurred by 1% of the side": partial(blurred, share=0.01),
    "blurred by 0.5% of the side": partial(blurred, share=0.005),
}


def observe(station, paths, camera=lambda photo: photo):
    """Return what the drift detector is told about each photo, as `camera` would take it."""
    model, _, class_summaries = station.current()
    observations = []
    for path in paths:
        jpeg = io.BytesIO()
        camera(Image.open(path).convert("RGB")).save(jpeg, "JPEG", quality=95)
        prediction, decoded, _ = station.look(model, [jpeg.getvalue()])
        class_summary = class_summaries.get(prediction.top[0].name)
        observations.append((appearance_of(decoded.square), class_summary, prediction))
    return observations


def first_alarm(station, observations):
    """Return the number of photos up to the first alarm and its causes, or None without one."""
    _, _, class_summaries = station.current()
    detector = DriftDetector(UsualFigures())
    detector.follow(0, list(class_summaries.values()))
    for number, observation in enumerate(observations, 1):
        detector.add(*observation)
        causes = detector.causes()
        if causes:
            return number, "+".join(causes)
    return None


def shuffled(items, seed):
    return random.Random(seed).sample(items, len(items))


def describe_detection(station, orders, disturbed):
    """Say how often and how soon an alarm comes when disturbed photos follow undisturbed ones."""
    delays = []
    cause_counts = Counter()
    for seed, order in enumerate(orders):
        alarm = first_alarm(station, order[:WINDOW] + shuffled(disturbed, seed))
        if alarm:
            photo_count, causes = alarm
            delays.append(photo_count - WINDOW)
            cause_counts[causes] += 1

    text = f"{len(delays)} of {ORDERS}"
    if delays:
        text += f", after {median(delays):g} photos, at most {max(delays)}"
    return f"{text}; {dict(cause_counts)}"


def main(run_folder, photos):
    complete_class_summaries(Run.open(run_folder))
    station = StationService(run_folder, ServeSettings(), AnswerLog(run_folder, 1000), workers=1)
    paths = sorted(photos.glob("*/*"))

    undisturbed = observe(station, paths)
    orders = [shuffled(undisturbed, seed) for seed in range(ORDERS)]
    alarms = sum(first_alarm(station, order) is not None for order in orders)
    print(f"undisturbed, {len(undisturbed)} photos: {alarms} of {ORDERS} orders raise an alarm")
    print(f"undisturbed, class after class: {first_alarm(station, undisturbed)}")

    sample = random.Random(0).sample(paths, min(MAX_DISTURBED_PHOTOS, len(paths)))
    for name, camera in CAMERAS.items():
        disturbed = observe(station, sample, camera)
        print(f"{name}: {describe_detection(station, orders, disturbed)}")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
