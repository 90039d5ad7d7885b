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

from recil.models.onnx_runner import open_session
from recil.models.rows import Floats

if TYPE_CHECKING:  # onnx_runner must import it first, to switch its telemetry off
    from onnxruntime import InferenceSession

# The names of the graph's input and outputs.
IMAGES = "images"
POOLED = "pooled"
DEPTHS = "depths"
BOXES = "boxes"  # around the parts
SECOND = "second_"  # starts each name in the network of a second opinion
CUSTOM_LOGITS = "own_logits"  # of a network whose logits are not `head(pooled)`

# In a checkpoint: the prefix of a method's tensors, and the name of its quantised extractor.
STATE = "state."
INT8_EXTRACTOR = "int8_extractor"

TOLERATED_DEVIATION = 1e-3  # of an export from its source, as `deviation` measures it
_TIMING_RUNS = 11


class Graph:
    """A serialised ONNX model that takes normalised images, and that runs on the CPU."""

    def __init__(self, content: bytes) -> None:
        self.content = content

    @classmethod
    def of(cls, model: onnx.ModelProto, **facts: object) -> Self:
        """Serialise `model`, with `facts` as its metadata."""
        metadata = {name: json.dumps(value) for name, value in facts.items()}
        onnx.helper.set_model_props(model, metadata)
        return cls(model.SerializeToString())

    @cached_property
    def sha256(self) -> str:
        return hashlib.sha256(self.content).hexdigest()

    @cached_property
    def facts(self) -> dict[str, Any]:
        """The metadata from its export, which always includes the `flops` of one photo."""
        metadata = self._session.get_modelmeta().custom_metadata_map
        return {name: json.loads(text) for name, text in metadata.items()}

    def __call__(self, images: Floats) -> list[Floats]:
        """Return each output. A photo runs alone on one core, so its batch cannot affect it."""
        outputs_by_image = [self._session.run(None, {IMAGES: image[None]}) for image in images]
        return [np.concatenate(rows) for rows in zip(*outputs_by_image, strict=True)]

    def speed_up_over(self, other: "Graph", images: Floats) -> float:
        """Return how many times as fast as `other` this graph is, for one photo."""
        batch = images[:1]
        latency_ms, other_latency_ms = median_ms([partial(self, batch), partial(other, batch)])
        return other_latency_ms / latency_ms

    def close(self) -> None:
        """Free the ONNX Runtime session. The next call opens a new one."""
        vars(self).pop("_session", None)

    @cached_property
    def _session(self) -> "InferenceSession":
        return open_session(self.content)


def normalised(pixels: NDArray[np.uint8], mean: Sequence[float], std: Sequence[float]) -> Floats:
    """Turn uint8 pixels (batch × height × width × RGB) into a graph's input."""
    images = np.ascontiguousarray(pixels.transpose(0, 3, 1, 2), np.float32)
    pixel_mean = 255 * np.array(mean, np.float32)[:, None, None]
    pixel_std = 255 * np.array(std, np.float32)[:, None, None]
    return (images - pixel_mean) / pixel_std


def median_ms(functions: Sequence[Callable[[], object]]) -> list[float]:
    """Return each function's median time. They take turns, so that other load slows them alike."""
    durations_by_function: list[list[float]] = [[] for _ in functions]
    for _ in range(_TIMING_RUNS):
        for function, durations_s in zip(functions, durations_by_function, strict=True):
            started_s = time.perf_counter()
            function()
            durations_s.append(time.perf_counter() - started_s)
    return [1000 * statistics.median(durations_s) for durations_s in durations_by_function]


def deviation(actual: Floats, expected: Floats) -> float:
    """Return the largest difference, relative to the largest expected value if that exceeds 1."""
    return float(np.abs(actual - expected).max() / max(1, np.abs(expected).max()))
