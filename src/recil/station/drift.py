"""Detects drift: the recent photos differ from those that are usual.

A photo's appearance is compared with that of its predicted class, since classes differ from each
other more than one day differs from the next. Its novelty is compared with the novelty that this
station's photos have had so far.
"""

import math
import threading
from collections import deque
from collections.abc import Sequence
from itertools import cycle, islice
from statistics import median
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel

from recil.data.appearance import Appearance
from recil.inference.predictor import Prediction
from recil.runs.class_summaries import ClassSummary
from recil.station.sequential import RiseDetector

WINDOW = 40  # how many recent photos are judged
_MIN_CHANGED_PHOTOS = 30  # of them, for an alarm

# A photo is unfamiliar if it is more novel than three in four usual ones, or at first if unknown.
_FAMILIAR_SHARE = 0.75
_MAX_UNFAMILIAR_SHARE = 0.4
_MIN_USUAL_PHOTOS = 50
_MAX_USUAL_PHOTOS = 500
_BATCH_WINDOW = 6  # photos

# The light of another day can be a third weaker, and the model has learned to ignore that.
_BRIGHTNESS_FACTOR = 1.6
_SHARPNESS_FACTOR = 1.5
_SHAPE_TOLERANCE = 0.1

DRIFT_ALARMS = {
    "darker": "The photos are darker than those that were learned. Check the light.",
    "brighter": "The photos are brighter than those that were learned. Check the light.",
    "blurred": "The photos are blurred. Clean the lens, and check the focus.",
    "frame": "The photos have another frame shape than those that were learned. Check the camera.",
    "unknown": "More parts than usual look unfamiliar. Teach them if they are new. If not, check "
    "the camera and the background.",
}


class UsualFigures(BaseModel):
    """What is normal at this station, or an operator has accepted. It is stored in the log."""

    # Ratios to the learned photos, keyed by the digest of a class's photos. A class that is taught
    # later has today's light already, and its new digest has no entry.
    brightness: dict[str, float] = {}
    sharpness: dict[str, float] = {}
    shapes: list[float] = []  # aspect ratios
    novelty: list[float] = []  # of the photos that count as usual, the oldest first
    novelty_task: int | None = None  # the model that has added the last of them
    novelty_added: int = 0  # how many it has added


class _PhotoDrift(NamedTuple):
    brightness_ratio: float  # to the median of the predicted class
    sharpness_ratio: float
    shape: float
    class_digest: str


class _NoveltyDrift:
    """Notices a rise in unfamiliar photos. A model's first photos without one become usual."""

    def __init__(self, usual: UsualFigures, task: int | None) -> None:
        self.has_risen = False
        self._usual = usual
        self._task = task
        self._detector = RiseDetector(_MAX_UNFAMILIAR_SHARE)
        self._recent = deque[float](maxlen=_MAX_USUAL_PHOTOS)  # since all was last as usual
        self._latest_classes = deque[str](maxlen=_BATCH_WINDOW)
        self._most_familiar = self._highest_familiar_novelty()

    def add(self, novelty: float, is_unknown: bool, best_class: str) -> None:
        self._recent.append(round(novelty, 3))
        is_in_a_batch = self._latest_classes.count(best_class) > _BATCH_WINDOW / 2
        self._latest_classes.append(best_class)

        is_unfamiliar = is_unknown
        if self._most_familiar is not None:
            # Some parts are always more novel than others, so in a batch of one it takes more.
            is_unfamiliar = novelty > self._most_familiar and (is_unknown or not is_in_a_batch)
        # Evidence beyond the alarm is dropped, or a long drift would take as long to fade.
        if not (is_unfamiliar and self._detector.has_risen):
            self._detector.add(is_unfamiliar)
        self.has_risen |= self._detector.has_risen
        if self._detector.trials:
            return

        added = self._usual.novelty_added if self._usual.novelty_task == self._task else 0
        if added < _MAX_USUAL_PHOTOS and not self.has_risen:
            self._make_usual(list(self._recent), added + len(self._recent))
        self._recent.clear()
        self.has_risen = False

    def accept(self) -> None:
        """Let the photos behind the alarm make up a third or more of the usual ones."""
        count = max(_MIN_USUAL_PHOTOS, len(self._usual.novelty) // 2)
        self._make_usual(list(islice(cycle(self._recent), count)), added=0)
        self._detector.reset()
        self._recent.clear()
        self.has_risen = False

    def _make_usual(self, novelty: list[float], added: int) -> None:
        self._usual.novelty = (self._usual.novelty + novelty)[-_MAX_USUAL_PHOTOS:]
        self._usual.novelty_task = self._task
        self._usual.novelty_added = added
        self._most_familiar = self._highest_familiar_novelty()

    def _highest_familiar_novelty(self) -> float | None:
        if len(self._usual.novelty) < _MIN_USUAL_PHOTOS:
            return None
        return float(np.quantile(self._usual.novelty, _FAMILIAR_SHARE))


class DriftDetector:
    """Keeps the appearance of the recent photos, and names what has changed. It is thread-safe."""

    def __init__(self, usual: UsualFigures) -> None:
        self.usual = usual
        self._lock = threading.Lock()
        self._recent = deque[_PhotoDrift](maxlen=WINDOW)
        self._novelty = _NoveltyDrift(usual, task=None)
        self._learned_shapes: set[float] = set()
        self._class_digests: set[str] = set()

    def follow(self, task: int, classes: Sequence[ClassSummary]) -> None:
        """Switch to the classes of a newly deployed model."""
        with self._lock:
            self._learned_shapes = {shape for summary in classes for shape in summary.shapes}
            self._class_digests = {summary.of_photos for summary in classes}
            self._novelty = _NoveltyDrift(self.usual, task)  # the new model may know those parts

    def add(
        self, photo: Appearance, predicted: ClassSummary | None, prediction: Prediction
    ) -> None:
        """Add an answered photo. `predicted` summarises its best class, if the run has that."""
        usual = predicted.usual if predicted else photo
        photo_drift = _PhotoDrift(
            brightness_ratio=(1 + photo.brightness) / (1 + usual.brightness),
            sharpness_ratio=photo.sharpness / usual.sharpness,
            shape=photo.shape,
            class_digest=predicted.of_photos if predicted else "",
        )
        with self._lock:
            self._recent.append(photo_drift)
            if prediction.novelty is not None:
                self._novelty.add(prediction.novelty, prediction.is_unknown, prediction.top[0].name)

    def causes(self) -> list[str]:
        """Return the codes of the alarms that are raised, which are keys of `DRIFT_ALARMS`."""
        with self._lock:
            photos = [self._without_accepted_drift(photo) for photo in self._recent]

        changed_photos = {
            "darker": sum(photo.brightness_ratio < 1 / _BRIGHTNESS_FACTOR for photo in photos),
            "brighter": sum(photo.brightness_ratio > _BRIGHTNESS_FACTOR for photo in photos),
            "blurred": sum(photo.sharpness_ratio < 1 / _SHARPNESS_FACTOR for photo in photos),
            "frame": sum(self._is_new_shape(photo.shape) for photo in photos),
        }
        causes = [code for code, count in changed_photos.items() if count >= _MIN_CHANGED_PHOTOS]
        if self._novelty.has_risen:
            causes.append("unknown")
        return causes

    def accept(self, causes: Sequence[str]) -> None:
        """Take the changes behind some of the present `causes` for usual."""
        accepted = self.usual
        with self._lock:
            photos = [self._without_accepted_drift(photo) for photo in self._recent]
            if "darker" in causes or "brighter" in causes:
                ratio = median(photo.brightness_ratio for photo in photos)
                self._scale_every_class(accepted.brightness, ratio)
            if "blurred" in causes:
                ratio = median(photo.sharpness_ratio for photo in photos)
                self._scale_every_class(accepted.sharpness, ratio)
            if "frame" in causes:
                recent_shapes = {photo.shape for photo in photos}
                accepted.shapes = sorted(recent_shapes.union(accepted.shapes))
            if "unknown" in causes:
                self._novelty.accept()

    def _scale_every_class(self, accepted_ratios: dict[str, float], ratio: float) -> None:
        for digest in self._class_digests:
            accepted_ratios[digest] = accepted_ratios.get(digest, 1) * ratio

    def _without_accepted_drift(self, photo: _PhotoDrift) -> _PhotoDrift:
        accepted_brightness = self.usual.brightness.get(photo.class_digest, 1)
        accepted_sharpness = self.usual.sharpness.get(photo.class_digest, 1)
        return photo._replace(
            brightness_ratio=photo.brightness_ratio / accepted_brightness,
            sharpness_ratio=photo.sharpness_ratio / accepted_sharpness,
        )

    def _is_new_shape(self, shape: float) -> bool:
        if not self._learned_shapes:
            return False
        known_shapes = [*self._learned_shapes, *self.usual.shapes]
        return not any(
            math.isclose(shape, known, rel_tol=_SHAPE_TOLERANCE) for known in known_shapes
        )
