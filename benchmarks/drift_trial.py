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
from recil.station.drift import WINDOW, Drift, Normal
from recil.station.settings import ServeSettings
from recil.station.station import Station

ORDERS, MOST_DISTURBED = 20, 120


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


def seen_by(station, paths, camera=lambda photo: photo):
    model, _, portraits = station.current()
    for path in paths:
        camera(Image.open(path).convert("RGB")).save(content := io.BytesIO(), "JPEG", quality=95)
        prediction, decoded, _ = station.look(model, [content.getvalue()])
        taken_for = portraits.get(prediction.top[0].name)
        yield appearance_of(decoded.square), taken_for, prediction.is_unknown


def first_alarm(station, photos):
    """Return the number of photos up to the first alarm, and its causes."""
    drift = Drift(Normal())
    drift.follow([*station.current().portraits.values()])
    for number, photo in enumerate(photos, 1):
        drift.add(*photo)
        if causes := drift.causes():
            return number, "+".join(causes)
    return None


def main(folder, photos):
    complete_class_summaries(Run.open(folder))
    station = Station(folder, ServeSettings(), AnswerLog(":memory:", 1), 1)
    paths = sorted(photos.glob("*/*"))
    plain = [*seen_by(station, paths)]
    orders = [random.Random(seed).sample(plain, len(plain)) for seed in range(ORDERS)]
    alarms = [alarm for order in orders if (alarm := first_alarm(station, order))]
    print(f"undisturbed, {len(plain)} photos: {len(alarms)} of {ORDERS} orders raise an alarm")
    print(f"undisturbed, class after class: {first_alarm(station, plain)}")
    some = random.Random(0).sample(paths, min(MOST_DISTURBED, len(paths)))
    for name, camera in CAMERAS.items():
        after, delays, causes = [*seen_by(station, some, camera)], [], Counter()
        for seed, order in enumerate(orders):
            stream = order[:WINDOW] + random.Random(seed).sample(after, len(after))
            if alarm := first_alarm(station, stream):
                delays.append(alarm[0] - WINDOW)
                causes[alarm[1]] += 1
        soon = f", after {median(delays):g} photos, at most {max(delays)}" if delays else ""
        print(f"{name}: {len(delays)} of {ORDERS}{soon}; {dict(causes)}")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
