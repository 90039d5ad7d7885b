"""Detects drift: most of the recent photos differ in the same way from the learned ones.

Each photo is compared with its predicted class, since classes differ from each other more than one
day differs from the next.
"""

import math
import threading
from collections import deque
from collections.abc import Sequence
from statistics import median
from typing import NamedTuple

from pydantic import BaseModel

from recil.data.appearance import Appearance
from recil.runs.class_summaries import ClassSummary

WINDOW = 40  # how many recent photos are judged
# An alarm needs this many of them.
_MIN_CHANGED_PHOTOS = 30
_MIN_UNKNOWN_PHOTOS = 24

# The light of another day can be a third weaker, and the model has learned to ignore that.
_BRIGHTNESS_FACTOR = 1.6
_SHARPNESS_FACTOR = 1.5
_SHAPE_TOLERANCE = 0.1

DRIFT_ALARMS = {
    "darker": "The photos are darker than those that were learned. Check the light.",
    "brighter": "The photos are brighter than those that were learned. Check the light.",
    "blurred": "The photos are blurred. Clean the lens, and check the focus.",
    "frame": "The photos have another frame shape than those that were learned. Check the camera.",
    "unknown": "Most parts are unknown. Teach them if they are new. If not, check the camera and "
    "the background.",
}


class AcceptedDrift(BaseModel):
    """The drift that an operator has accepted as normal. It is stored in the station's log."""

    # Ratios to the learned photos, keyed by the digest of a class's photos. A class that is taught
    # later has today's light already, and its new digest has no entry.
    brightness: dict[str, float] = {}
    sharpness: dict[str, float] = {}
    shapes: list[float] = []  # aspect ratios


class _PhotoDrift(NamedTuple):
    brightness_ratio: float  # to the median of the predicted class
    sharpness_ratio: float
    shape: float
    class_digest: str


class DriftDetector:
    """Keeps the appearance of the recent photos, and names what has changed. It is thread-safe."""

    def __init__(self, accepted: AcceptedDrift) -> None:
        self._accepted = accepted
        self._lock = threading.Lock()
        self._recent = deque[_PhotoDrift](maxlen=WINDOW)
        self._were_unknown = deque[bool](maxlen=WINDOW)
        self._learned_shapes: set[float] = set()
        self._class_digests: set[str] = set()

    def follow(self, classes: Sequence[ClassSummary]) -> None:
        """Switch to the classes of a newly deployed model."""
        with self._lock:
            self._learned_shapes = {shape for summary in classes for shape in summary.shapes}
            self._class_digests = {summary.of_photos for summary in classes}
            self._were_unknown.clear()  # the new model may know those parts

    def add(self, photo: Appearance, predicted: ClassSummary | None, is_unknown: bool) -> None:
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
            self._were_unknown.append(is_unknown)

    def causes(self) -> list[str]:
        """Return the codes of the alarms that are raised, which are keys of `DRIFT_ALARMS`."""
        with self._lock:
            photos = [self._without_accepted_drift(photo) for photo in self._recent]
            unknown_photos = sum(self._were_unknown)

        changed_photos = {
            "darker": sum(photo.brightness_ratio < 1 / _BRIGHTNESS_FACTOR for photo in photos),
            "brighter": sum(photo.brightness_ratio > _BRIGHTNESS_FACTOR for photo in photos),
            "blurred": sum(photo.sharpness_ratio < 1 / _SHARPNESS_FACTOR for photo in photos),
            "frame": sum(self._is_new_shape(photo.shape) for photo in photos),
        }
        causes = [code for code, count in changed_photos.items() if count >= _MIN_CHANGED_PHOTOS]
        if unknown_photos >= _MIN_UNKNOWN_PHOTOS:
            causes.append("unknown")
        return causes

    def accept(self) -> AcceptedDrift:
        """Accept the changes that raise an alarm now, and return all the accepted drift."""
        causes = self.causes()
        accepted = self._accepted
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
        return accepted

    def _scale_every_class(self, accepted_ratios: dict[str, float], ratio: float) -> None:
        for digest in self._class_digests:
            accepted_ratios[digest] = accepted_ratios.get(digest, 1) * ratio

    def _without_accepted_drift(self, photo: _PhotoDrift) -> _PhotoDrift:
        accepted_brightness = self._accepted.brightness.get(photo.class_digest, 1)
        accepted_sharpness = self._accepted.sharpness.get(photo.class_digest, 1)
        return photo._replace(
            brightness_ratio=photo.brightness_ratio / accepted_brightness,
            sharpness_ratio=photo.sharpness_ratio / accepted_sharpness,
        )

    def _is_new_shape(self, shape: float) -> bool:
        if not self._learned_shapes:
            return False
        known_shapes = [*self._learned_shapes, *self._accepted.shapes]
        return not any(
            math.isclose(shape, known, rel_tol=_SHAPE_TOLERANCE) for known in known_shapes
        )
