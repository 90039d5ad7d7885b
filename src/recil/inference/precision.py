"""Quantises a task's extractor, and decides whether `--deploy-precision auto` deploys that."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from recil import metric
from recil.config.settings import Settings
from recil.errors import reason_for
from recil.models.graph import Graph
from recil.models.rows import Floats

CALIBRATION_PHOTOS = 64  # on which the activations' ranges are measured

_LEAST_SPEED_UP = 1.1  # a smaller gain could be the noise of timing
_TOO_MANY_LOST_POINTS = 1 - 1e-9  # a loss of exactly one point counts, whatever the rounding


class PrecisionChoice(NamedTuple):
    """The choice of a model's precision, with the metrics and flags that arose in making it."""

    int8: Graph | None  # the quantised extractor, or None if the model stays in fp32
    metrics: dict[str, float]
    flags: list[str]


def in_fp32(cause: str | None = None) -> PrecisionChoice:
    """Keep the model in fp32. If int8 was wanted, `cause` says why that is not possible."""
    flags = [f"the model is in fp32, since {cause}"] if cause else []
    return PrecisionChoice(None, metrics={}, flags=flags)


def in_int8(fp32: Graph | None, images: Floats) -> PrecisionChoice:
    """Quantise the extractor, with each activation's range taken from `images`."""
    from recil.models.quantise import quantised  # ONNX Runtime's tools are slow to import

    if fp32 is None:
        return in_fp32("its backbone cannot be exported faithfully")
    try:
        return PrecisionChoice(quantised(fp32, images), metrics={}, flags=[])
    except Exception as error:  # each architecture fails in its own way
        return in_fp32(f"it cannot be quantised: {reason_for(error)}")


def choose_precision(
    fp32: Graph | None, images: Floats, accuracy_with: Callable[[Graph | None], float]
) -> PrecisionChoice:
    """Choose int8 if it is faster here, and loses under a point of validation accuracy.

    `accuracy_with` returns the accuracy in percent with an int8 extractor, or in fp32 for None.
    """
    quantised = in_int8(fp32, images)
    if not fp32 or not quantised.int8:
        return quantised

    speed_up = quantised.int8.speed_up_over(fp32, images)
    metrics = {metric.INT8_SPEED_UP: speed_up}
    if speed_up < _LEAST_SPEED_UP:
        return PrecisionChoice(None, metrics, flags=[])

    lost_points = accuracy_with(None) - accuracy_with(quantised.int8)
    metrics[metric.INT8_LOST_POINTS] = lost_points
    chosen = quantised.int8 if lost_points < _TOO_MANY_LOST_POINTS else None
    return PrecisionChoice(chosen, metrics, flags=[])


def precision_of_joint_task(int8: bytes, settings: Settings) -> PrecisionChoice:
    """Go on with the last joint task's extractor, since the head is fitted to its features.

    `int8` is that task's quantised graph. It is empty if the task stayed in fp32.
    """
    if int8:
        return PrecisionChoice(Graph(int8), metrics={}, flags=[])
    if settings.deploy_precision == "int8":
        return in_fp32("its last joint task could not be quantised (try --joint-update now)")
    return in_fp32()


def evenly_spaced(count: int, among: int) -> list[int]:
    """Return up to `count` evenly spaced indices, from 0 to `among` - 1."""
    indices = np.linspace(0, among - 1, count).round().astype(int)
    return np.unique(indices).tolist()
