"""Writes the thresholds for `unknown` and `unsure` into a model, as outputs and as metadata."""

from collections.abc import Mapping
from typing import Protocol

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from recil.models.onnx_runner import UNKNOWN, UNSURE

_NEVER = 2.0  # no score reaches it


class ErrorTarget(Protocol):
    max_error: float
    min_score: float | None  # None makes every answer unsure
    min_score_together: float | None


def set_thresholds(
    model: onnx.ModelProto, novelty: float | None, target: ErrorTarget | None
) -> None:
    """Add or change the thresholds that are given. `novelty` needs a model with that score."""
    metadata = {one.key: one.value for one in model.metadata_props}
    if novelty is not None:
        steps = [helper.make_node("Greater", ["novelty", "unknown_threshold"], [UNKNOWN])]
        _set_output(model.graph, steps, {"unknown_threshold": np.array(novelty, np.float32)})
        metadata["unknown_threshold"] = str(novelty)
    if target:
        single, together = (
            _NEVER if one is None else one for one in (target.min_score, target.min_score_together)
        )
        steps = [
            helper.make_node("Div", ["logits", "unsure/temperature"], ["unsure/logits"]),
            helper.make_node("Softmax", ["unsure/logits"], ["unsure/scores"], axis=1),
            helper.make_node("ReduceMax", ["unsure/scores"], ["unsure/top"], axes=[1], keepdims=0),
            helper.make_node("Less", ["unsure/top", "min_score"], [UNSURE]),
        ]
        temperature = np.array(float(metadata.get("temperature", 1)), np.float32)
        constants = {"unsure/temperature": temperature, "min_score": np.array(single, np.float32)}
        _set_output(model.graph, steps, constants)
        stated = {
            "max_error": target.max_error,
            "min_score": single,
            "min_score_together": together,
        }
        metadata |= {name: str(value) for name, value in stated.items()}
    helper.set_model_props(model, metadata)


def _set_output(
    graph: onnx.GraphProto, steps: list[onnx.NodeProto], constants: Mapping[str, np.ndarray]
) -> None:
    """Add the last step's output, unless the graph has it, and set the constants."""
    if (name := steps[-1].output[0]) not in [output.name for output in graph.output]:
        graph.node.extend(steps)
        graph.output.append(helper.make_tensor_value_info(name, TensorProto.BOOL, ["batch"]))
        graph.initializer.extend(TensorProto(name=one) for one in constants)
    for tensor in graph.initializer:
        if tensor.name in constants:
            tensor.CopyFrom(numpy_helper.from_array(constants[tensor.name], tensor.name))
