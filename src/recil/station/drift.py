"""Notices when most of the last photos differ in one way from those that were learned.

A photo is compared with the class that it is taken for, since parts differ more than days do.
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

WINDOW = 40
_MOST_CHANGED, _MOST_UNKNOWN = 30, 24  # of those photos
# The light of another day can be a third weaker, and the model has learned to ignore that.
_LIGHT_FACTOR, _SHARPNESS_FACTOR, _SHAPE_TOLERANCE = 1.6, 1.5, 0.1

CAUSES = {
    "darker": "The photos are darker than those that were learned. Check the light.",
    "brighter": "The photos are brighter than those that were learned. Check the light.",
    "blurred": "The photos are blurred. Clean the lens, and check the focus.",
    "frame": "The photos have another frame shape than those that were learned. Check the camera.",
    "unknown": "Most parts are unknown. Teach them if they are new. If not, check the camera and "
    "the background.",
}


class Normal(BaseModel):
    """How the photos differ from the learned ones, in a way that a person has accepted."""

    # By the digest of a class's photos, since a class that is taught later has today's light.
    brightness: dict[str, float] = {}
    sharpness: dict[str, float] = {}
    shapes: list[float] = []


class _Seen(NamedTuple):
    brightness: float  # as a factor of the class's usual one
    sharpness: float
    shape: float
    of_photos: str


class Drift:
    def __init__(self, normal: Normal) -> None:
        self._normal, self._lock = normal, threading.Lock()
        self._seen, self._unknown = deque[_Seen](maxlen=WINDOW), deque[bool](maxlen=WINDOW)
        self._shapes: Sequence[float] = ()
        self._digests: Sequence[str] = ()

    def follow(self, portraits: Sequence[ClassSummary]) -> None:
        """Go on with another model, which may know other parts."""
        with self._lock:
            self._shapes = sorted({shape for one in portraits for shape in one.shapes})
            self._digests = [one.of_photos for one in portraits]
            self._unknown.clear()

    def add(self, photo: Appearance, taken_for: ClassSummary | None, is_unknown: bool) -> None:
        usual, digest = (taken_for.usual, taken_for.of_photos) if taken_for else (photo, "")
        brightness = (1 + photo.brightness) / (1 + usual.brightness)
        with self._lock:
            sharpness = photo.sharpness / usual.sharpness
            self._seen.append(_Seen(brightness, sharpness, photo.shape, digest))
            self._unknown.append(is_unknown)

    def causes(self) -> list[str]:
        """Return the codes of what has changed."""
        with self._lock:
            seen, unknown = [*self._seen], sum(self._unknown)
        light, sharpness = self._unaccepted(seen)
        changed = {
            "darker": sum(one < 1 / _LIGHT_FACTOR for one in light),
            "brighter": sum(one > _LIGHT_FACTOR for one in light),
            "blurred": sum(one < 1 / _SHARPNESS_FACTOR for one in sharpness),
            "frame": sum(self._is_new(one.shape) for one in seen),
        }
        causes = [code for code, count in changed.items() if count >= _MOST_CHANGED]
        return causes + ["unknown"] * (unknown >= _MOST_UNKNOWN)

    def accept(self) -> Normal:
        """Take what has raised an alarm for normal from now on."""
        causes, normal = {*self.causes()}, self._normal
        with self._lock:
            light, sharpness = self._unaccepted(self._seen)
            for codes, factors, accepted in (
                ({"darker", "brighter"}, light, normal.brightness),
                ({"blurred"}, sharpness, normal.sharpness),
            ):
                for digest in {*self._digests} if causes & codes else ():
                    accepted[digest] = accepted.get(digest, 1) * median(factors)
            if "frame" in causes:
                normal.shapes = sorted({*normal.shapes, *(one.shape for one in self._seen)})
        return normal

    def _unaccepted(self, seen: Sequence[_Seen]) -> tuple[list[float], list[float]]:
        normal = self._normal
        return (
            [one.brightness / normal.brightness.get(one.of_photos, 1) for one in seen],
            [one.sharpness / normal.sharpness.get(one.of_photos, 1) for one in seen],
        )

    def _is_new(self, shape: float) -> bool:
        known = [*self._shapes, *self._normal.shapes]
        is_known = any(math.isclose(shape, one, rel_tol=_SHAPE_TOLERANCE) for one in known)
        return bool(self._shapes) and not is_known
