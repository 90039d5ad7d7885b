"""Joins preprocessing, extractor, head and novelty score into one ONNX file."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, compose, helper, numpy_helper

from recil import metric
from recil.errors import reason_for
from recil.files import replacing
from recil.models.discriminant import Floats
from recil.models.graph import IMAGES, POOLED, TOLERATED_DEVIATION, Graph, deviation, median_ms
from recil.models.novelty import Novelty
from recil.models.onnx_runner import UNKNOWN, UNSURE, open_session

INPUT, OUTPUT = "pixels", "logits"
_EXTRACTOR = "extractor/"


class ErrorTarget(Protocol):
    max_error: float
    min_score: float | None  # None makes every answer unsure
    min_score_together: float | None


class Parts(NamedTuple):
    """The parts of a model that maps uint8 pixels to a logit for each class."""

    mean: Sequence[float]  # of the extractor's normalisation
    std: Sequence[float]
    extractor: Graph
    head: onnx.GraphProto  # its input has the name of one of the extractor's outputs
    head_flops: int
    novelty: Novelty | None = None

    @property
    def flops(self) -> int:
        """The FLOPs of one prediction."""
        of_novelty = self.novelty.flops if self.novelty else 0
        return self.extractor.facts["flops"] + self.head_flops + of_novelty


def linear_graph(weight: Floats, bias: Floats) -> onnx.GraphProto:
    features, logits = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", width])
        for name, width in ((POOLED, weight.shape[1]), (OUTPUT, len(weight)))
    )
    node = helper.make_node("Gemm", [POOLED, "weight", "bias"], [OUTPUT], transB=1)
    constants = [numpy_helper.from_array(weight, "weight"), numpy_helper.from_array(bias, "bias")]
    return helper.make_graph([node], "head", [features], [logits], constants)


def export(
    parts: Parts,
    size_px: int,
    threshold: float,
    metadata: Mapping[str, str],
    path: Path,
    target: ErrorTarget | None = None,
) -> None:
    model = onnx.load_from_string(parts.extractor.content)
    graph = compose.add_prefix(model, _EXTRACTOR, inplace=True).graph
    graph.name = "recil"
    del graph.output[:]
    _prepend_normalising(graph, parts, size_px)
    _append(graph, parts.head, "head/")
    preprocessing = {
        "size_px": size_px,
        **json.loads(metadata.get("preprocessing", "{}")),
        "input": "uint8, batch x height x width x RGB",
        "in_the_model": {"mean": parts.mean, "std": parts.std},
    }
    helper.set_model_props(model, {**metadata, "preprocessing": json.dumps(preprocessing)})
    if parts.novelty:
        _append(graph, parts.novelty.graph(), "novelty/")
    set_thresholds(model, threshold if parts.novelty else None, target)
    onnx.save(model, path)


def _append(graph: onnx.GraphProto, part: onnx.GraphProto, prefix: str) -> None:
    """Feed `part` from the extractor's outputs of the same names, and add its outputs."""
    inner = compose.add_prefix_graph(part, prefix)
    graph.node.extend(_link(_EXTRACTOR + one.name, prefix + one.name) for one in part.input)
    graph.node.extend(inner.node)
    graph.node.extend(_link(prefix + one.name, one.name) for one in part.output)
    graph.initializer.extend(inner.initializer)
    graph.output.extend(part.output)


def _link(source: str, target: str) -> onnx.NodeProto:
    return helper.make_node("Identity", [source], [target])


def _prepend_normalising(graph: onnx.GraphProto, parts: Parts, size_px: int) -> None:
    """Make the graph take uint8 pixels in place of normalised images."""
    steps = [
        helper.make_node("Cast", [INPUT], ["floats"], to=TensorProto.FLOAT),
        helper.make_node("Sub", ["floats", "mean"], ["centred"]),
        helper.make_node("Div", ["centred", "std"], ["scaled"]),
        helper.make_node("Transpose", ["scaled"], [_EXTRACTOR + IMAGES], perm=[0, 3, 1, 2]),
    ]
    for node in reversed(steps):
        graph.node.insert(0, node)
    for name, rgb in (("mean", parts.mean), ("std", parts.std)):
        # A whole row of pixels, since broadcasting three values at a time is ten times as slow.
        row = np.tile(255 * np.array(rgb, np.float32), (size_px, 1))
        graph.initializer.append(numpy_helper.from_array(row, name))
    shape = "batch", size_px, size_px, 3
    graph.input[0].CopyFrom(helper.make_tensor_value_info(INPUT, TensorProto.UINT8, shape))


def export_and_measure(
    parts: Parts,
    threshold: float,
    metadata: Mapping[str, str],
    pixels: NDArray[np.uint8],
    logits: Floats | None,
    path: Path,
    target: ErrorTarget | None = None,
) -> tuple[dict[str, float], list[str]]:
    """Write the model to `path`, and return metrics and flags.

    The file is run on `pixels`, and should give `logits` if there are any.
    """
    metrics: dict[str, float] = {metric.FLOPS_INFERENCE: parts.flops}
    try:
        with replacing(path) as draft:
            export(parts, pixels.shape[1], threshold, metadata, draft, target)
            session = open_session(draft)
            (exported,) = session.run([OUTPUT], {INPUT: pixels})
            (latency_ms,) = median_ms([lambda: session.run(None, {INPUT: pixels[:1]})])
    except Exception as error:  # a failure, such as ONNX's 2 GB limit, must not lose the task
        return metrics, [export_failure(error)]
    metrics |= {
        metric.MODEL_ONNX_MB: path.stat().st_size / 1e6,
        metric.MODEL_LATENCY_MS: latency_ms,
    }
    off = 0 if logits is None else deviation(exported, logits)
    if off <= TOLERATED_DEVIATION:
        return metrics, []
    return metrics, [f"the ONNX model's logits differ from the learned model's by {off:.1%}"]


def export_failure(error: Exception) -> str:
    return f"the model could not be exported to ONNX: {reason_for(error)}"


_NEVER = 2.0  # no score reaches it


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
