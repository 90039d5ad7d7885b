"""A part of a network as an ONNX graph, which can be run on its own or joined into a model."""

import io
import statistics
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from typing import Self
from unittest.mock import patch

import numpy as np
import onnx
import onnxruntime
import torch
from torch import Tensor, nn

from recil.models.onnx_runner import open_session

OPSET = 17
TOLERATED_DEVIATION = 1e-3
_LATENCY_RUNS = 11
_FLOPS = "flops"


def trace(
    module: nn.Module, inputs: Mapping[str, Tensor], outputs: Sequence[str]
) -> onnx.ModelProto:
    """Return the module as a graph that takes batches of any size."""
    graph = io.BytesIO()
    # The patch stops the exporter from printing its whole graph when it fails.
    with warnings.catch_warnings(), patch.object(torch._C, "_jit_set_onnx_log_enabled"):
        # The tracing exporter is deprecated, but several times as fast, and this runs every task.
        warnings.simplefilter("ignore")
        torch.onnx.export(
            module.eval(),
            tuple(inputs.values()),
            graph,  # type: ignore[arg-type]
            input_names=list(inputs),
            output_names=outputs,
            dynamic_axes={name: {0: "batch"} for name in (*inputs, *outputs)},
            opset_version=OPSET,
            dynamo=False,
        )
    return onnx.load_from_string(graph.getvalue())


class Graph:
    """A graph with one input, which ONNX Runtime runs on the CPU."""

    def __init__(self, content: bytes) -> None:
        self.content = content

    @classmethod
    def of(cls, model: onnx.ModelProto, flops: int) -> Self:
        onnx.helper.set_model_props(model, {_FLOPS: str(flops)})
        return cls(model.SerializeToString())

    @property
    def flops(self) -> int:
        """The FLOPs of one photo."""
        return int(self._session.get_modelmeta().custom_metadata_map[_FLOPS])

    def __call__(self, inputs: Tensor) -> tuple[Tensor, ...]:
        """Return each output. A photo runs alone on one core, so its batch cannot affect it."""
        rows = (_run(self._session, one) for one in inputs.cpu().contiguous().numpy())
        columns = map(np.concatenate, zip(*rows, strict=True))
        return tuple(torch.from_numpy(column).to(inputs.device) for column in columns)

    def speed_up_over(self, other: "Graph", image: Tensor) -> float:
        """Return how many times as fast as `other` this graph is, for one photo."""
        one = image.cpu().contiguous().numpy()
        own_ms, others_ms = median_ms([partial(_run, g._session, one) for g in (self, other)])
        return others_ms / own_ms

    @cached_property
    def _session(self) -> onnxruntime.InferenceSession:
        return open_session(self.content)


def _run(session: onnxruntime.InferenceSession, one: np.ndarray) -> list[np.ndarray]:
    return session.run(None, {session.get_inputs()[0].name: one[None]})


def median_ms(works: Sequence[Callable[[], object]]) -> list[float]:
    """Return each work's median time. They take turns, so that other load slows them alike."""
    durations_s: list[list[float]] = [[] for _ in works]
    for _ in range(_LATENCY_RUNS):
        for work, own in zip(works, durations_s, strict=True):
            started_s = time.perf_counter()
            work()
            own.append(time.perf_counter() - started_s)
    return [1000 * statistics.median(own) for own in durations_s]


def deviation(actual: Tensor, expected: Tensor) -> float:
    """Return the largest difference, relative to the largest expected value."""
    return float((actual - expected).abs().max() / expected.abs().max().clamp(1))
