"""A network's extractor as an ONNX graph, which can be run on its own or joined into a model.

The extractor is all of a network before its head, which is nearly all of a prediction's cost. It is
exported apart from the head, so that a frozen one is exported once, and so that it alone can be
quantised.
"""

import hashlib
import json
import statistics
import time
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import onnx
from numpy.typing import NDArray

from recil.models.discriminant import Floats
from recil.models.onnx_runner import open_session

if TYPE_CHECKING:
    from onnxruntime import InferenceSession

IMAGES, POOLED, DEPTHS, OWN_LOGITS = "images", "pooled", "depths", "own_logits"
TOLERATED_DEVIATION = 1e-3
_LATENCY_RUNS = 11
# In a checkpoint: the prefix of a method's tensors, and the name of its quantised extractor.
STATE = "state."
INT8_EXTRACTOR = "int8_extractor"


class Graph:
    """A graph of normalised images, which ONNX Runtime runs on the CPU."""

    def __init__(self, content: bytes) -> None:
        self.content = content

    @classmethod
    def of(cls, model: onnx.ModelProto, **facts: object) -> Self:
        onnx.helper.set_model_props(model, {name: json.dumps(one) for name, one in facts.items()})
        return cls(model.SerializeToString())

    @cached_property
    def sha256(self) -> str:
        return hashlib.sha256(self.content).hexdigest()

    @cached_property
    def facts(self) -> dict[str, Any]:
        """What its exporter knew of it. That always includes the `flops` of one photo."""
        stored = self._session.get_modelmeta().custom_metadata_map
        return {name: json.loads(text) for name, text in stored.items()}

    def __call__(self, images: Floats) -> list[Floats]:
        """Return each output. A photo runs alone on one core, so its batch cannot affect it."""
        rows = (self._session.run(None, {IMAGES: one[None]}) for one in images)
        return [np.concatenate(column) for column in zip(*rows, strict=True)]

    def speed_up_over(self, other: "Graph", images: Floats) -> float:
        """Return how many times as fast as `other` this graph is, for one photo."""
        own_ms, others_ms = median_ms([partial(graph, images[:1]) for graph in (self, other)])
        return others_ms / own_ms

    def close(self) -> None:
        vars(self).pop("_session", None)

    @cached_property
    def _session(self) -> "InferenceSession":
        return open_session(self.content)


def normalised(pixels: NDArray[np.uint8], mean: Sequence[float], std: Sequence[float]) -> Floats:
    """Turn uint8 pixels (batch × height × width × RGB) into a graph's input."""
    centre, spread = (255 * np.array(rgb, np.float32)[:, None, None] for rgb in (mean, std))
    return (np.ascontiguousarray(pixels.transpose(0, 3, 1, 2), np.float32) - centre) / spread


def median_ms(works: Sequence[Callable[[], object]]) -> list[float]:
    """Return each work's median time. They take turns, so that other load slows them alike."""
    durations_s: list[list[float]] = [[] for _ in works]
    for _ in range(_LATENCY_RUNS):
        for work, own in zip(works, durations_s, strict=True):
            started_s = time.perf_counter()
            work()
            own.append(time.perf_counter() - started_s)
    return [1000 * statistics.median(own) for own in durations_s]


def deviation(actual: Floats, expected: Floats) -> float:
    """Return the largest difference, relative to the largest expected value."""
    return float(np.abs(actual - expected).max() / max(1, np.abs(expected).max()))
