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
from recil.runs.portraits import Portrait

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

    brightness: float = 1
    sharpness: float = 1
    shapes: list[float] = []


class _Seen(NamedTuple):
    brightness: float  # as a factor of the class's usual one
    sharpness: float
    shape: float


class Drift:
    def __init__(self, normal: Normal) -> None:
        self._normal, self._lock = normal, threading.Lock()
        self._seen, self._unknown = deque[_Seen](maxlen=WINDOW), deque[bool](maxlen=WINDOW)
        self._shapes: Sequence[float] = ()

    def follow(self, portraits: Sequence[Portrait]) -> None:
        """Go on with another model, which may know other parts."""
        with self._lock:
            self._shapes = sorted({shape for one in portraits for shape in one.shapes})
            self._unknown.clear()

    def add(self, photo: Appearance, taken_for: Portrait | None, is_unknown: bool) -> None:
        usual = taken_for.usual if taken_for else photo
        brightness = (1 + photo.brightness) / (1 + usual.brightness)
        with self._lock:
            self._seen.append(_Seen(brightness, photo.sharpness / usual.sharpness, photo.shape))
            self._unknown.append(is_unknown)

    def causes(self) -> list[str]:
        """Return the codes of what has changed. Unknown parts are named only if nothing else is."""
        with self._lock:
            seen, unknown, normal = [*self._seen], sum(self._unknown), self._normal
        light = [one.brightness / normal.brightness for one in seen]
        changed = {
            "darker": sum(one < 1 / _LIGHT_FACTOR for one in light),
            "brighter": sum(one > _LIGHT_FACTOR for one in light),
            "blurred": sum(one.sharpness < normal.sharpness / _SHARPNESS_FACTOR for one in seen),
            "frame": sum(self._is_new(one.shape) for one in seen),
        }
        causes = [code for code, count in changed.items() if count >= _MOST_CHANGED]
        return causes or ["unknown"] * (unknown >= _MOST_UNKNOWN)

    def accept(self) -> Normal:
        """Take what has raised an alarm for normal from now on."""
        causes, normal = {*self.causes()}, self._normal
        with self._lock:
            if causes & {"darker", "brighter"}:
                normal.brightness = median(one.brightness for one in self._seen)
            if "blurred" in causes:
                normal.sharpness = median(one.sharpness for one in self._seen)
            if "frame" in causes:
                normal.shapes = sorted({*normal.shapes, *(one.shape for one in self._seen)})
        return normal

    def _is_new(self, shape: float) -> bool:
        known = [*self._shapes, *self._normal.shapes]
        is_known = any(math.isclose(shape, one, rel_tol=_SHAPE_TOLERANCE) for one in known)
        return bool(self._shapes) and not is_known
