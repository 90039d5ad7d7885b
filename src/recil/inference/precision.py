"""Quantises a task's extractor, and decides whether `--deploy-precision auto` deploys that."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from recil import metric
from recil.config.settings import Settings
from recil.errors import reason_for
from recil.models.discriminant import Floats
from recil.models.graph import Graph

CALIBRATION_PHOTOS = 64
# A smaller gain could be the noise of timing.
_LEAST_SPEED_UP = 1.1


class Precision(NamedTuple):
    """The int8 extractor if the model is to have one, and what was found on the way."""

    int8: Graph | None
    metrics: dict[str, float]
    flags: list[str]


def in_fp32(cause: str | None = None) -> Precision:
    return Precision(None, {}, [f"the model is in fp32, since {cause}"] if cause else [])


def as_in_joint_task(int8: bytes, settings: Settings) -> Precision:
    """Go on with the last joint task's extractor, since the head is fitted to its features."""
    if int8 or settings.deploy_precision != "int8":
        return Precision(Graph(int8) if int8 else None, {}, [])
    return in_fp32("its last joint task could not be quantised (try --joint-update now)")


def in_int8(fp32: Graph | None, images: Floats) -> Precision:
    """Quantise the extractor, with each activation's range taken from `images`."""
    from recil.models.quantise import quantised  # slow to import

    if fp32 is None:
        return in_fp32("its backbone cannot be exported faithfully")
    try:
        return Precision(quantised(fp32, images), {}, [])
    except Exception as error:  # each architecture fails in its own way
        return in_fp32(f"it cannot be quantised: {reason_for(error)}")


def in_the_better(
    fp32: Graph | None, images: Floats, accuracy_with: Callable[[Graph | None], float]
) -> Precision:
    """Choose int8 if it is faster here, and loses under a point of validation accuracy."""
    tried = in_int8(fp32, images)
    if not (fp32 and tried.int8):
        return tried
    metrics = {metric.INT8_SPEED_UP: tried.int8.speed_up_over(fp32, images)}
    if metrics[metric.INT8_SPEED_UP] < _LEAST_SPEED_UP:
        return Precision(None, metrics, [])
    metrics[metric.INT8_LOST_POINTS] = lost = accuracy_with(None) - accuracy_with(tried.int8)
    return Precision(tried.int8 if lost < 1 - 1e-9 else None, metrics, [])


def evenly_spaced(count: int, among: int) -> list[int]:
    """Return up to `count` indices, from the first of `among` to the last."""
    return np.unique(np.linspace(0, among - 1, count).round().astype(int)).tolist()
