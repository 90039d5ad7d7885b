"""Joins preprocessing, extractor, head, novelty score and thresholds into one ONNX file.

The file takes uint8 `pixels` and gives `logits`. If it has the thresholds, it also says whether
each answer is `unknown` or `unsure`.
"""

import json
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np
import onnx
from numpy.typing import ArrayLike, NDArray
from onnx import TensorProto, compose, helper, numpy_helper

from recil import metric
from recil.errors import reason_for
from recil.files import replacing
from recil.models.graph import TOLERATED_DEVIATION, Graph, deviation, median_ms
from recil.models.novelty import Novelty
from recil.models.onnx_runner import UNKNOWN, UNSURE, open_session
from recil.models.rows import Floats
from recil.runs.error_threshold import ErrorThreshold

INPUT = "pixels"
OUTPUT = "logits"

_EXTRACTOR_PREFIX = "extractor/"
_UNREACHABLE_SCORE = 2.0  # as a threshold, it makes every answer unsure


class SecondOpinionCost(NamedTuple):
    flops: int  # of one doubtful photo, beyond those of any other
    percent: float  # of the held-out photos that are doubtful

    def mixed(self, clear_cost: float, doubtful_cost: float) -> float:
        """Return the mean cost of a photo."""
        return clear_cost + (doubtful_cost - clear_cost) * self.percent / 100


class Exportable(Protocol):
    """A model from normalised images to a logit for each class, and perhaps a novelty score."""

    @property
    def mean(self) -> Sequence[float]: ...

    @property
    def std(self) -> Sequence[float]: ...

    @property
    def flops(self) -> int:
        """The FLOPs of one prediction, without a second opinion."""

    @property
    def second_opinion(self) -> SecondOpinionCost | None: ...

    def joined(self) -> onnx.ModelProto: ...


class ModelParts(NamedTuple):
    """A network that has been exported in parts."""

    mean: Sequence[float]  # of the extractor's normalisation
    std: Sequence[float]
    extractor: Graph
    head: onnx.GraphProto  # its input has the name of one of the extractor's outputs
    head_flops: int
    novelty: Novelty | None = None
    second_opinion: None = None

    @property
    def flops(self) -> int:
        novelty_flops = self.novelty.flops if self.novelty else 0
        return self.extractor.facts["flops"] + self.head_flops + novelty_flops

    def joined(self) -> onnx.ModelProto:
        model = onnx.load_from_string(self.extractor.content)
        graph = compose.add_prefix(model, _EXTRACTOR_PREFIX, inplace=True).graph
        del graph.output[:]
        _append_part(graph, self.head, "head/")
        if self.novelty:
            _append_part(graph, self.novelty.graph(), "novelty/")
        return model


def export_and_measure(
    parts: Exportable,
    threshold: float,
    metadata: Mapping[str, str],
    pixels: NDArray[np.uint8],
    logits: Floats | None,
    path: Path,
    target: ErrorThreshold | None = None,
) -> tuple[dict[str, float], list[str]]:
    """Write a model, check the file, and measure its size and latency.

    Args:
        parts: The model.
        threshold: The novelty score above which it answers `unknown`, if it has such a score.
        metadata: What the file states about itself, such as its classes.
        pixels: Some photos to run the file on, as batch x height x width x RGB. If the model has a
            second opinion, the first photo is clear and the last one doubtful.
        logits: What the file should give for them, or None to leave that unchecked.
        path: The file. It stays as it was if the export fails.
        target: The threshold below which it answers `unsure`, if it is to have one.

    Returns:
        The metrics and the flags. A failure is a flag, and raises nothing.
    """
    second_opinion = parts.second_opinion
    metrics = _flops_metrics(parts)
    timed_photos = [pixels[:1], pixels[-1:]] if second_opinion else [pixels[:1]]
    size_px = pixels.shape[1]
    try:
        with replacing(path) as draft:
            export(parts, size_px, threshold, metadata, draft, target)
            session = open_session(draft)
            (exported_logits,) = session.run([OUTPUT], {INPUT: pixels})
            predictions = [partial(session.run, None, {INPUT: photo}) for photo in timed_photos]
            latencies_ms = median_ms(predictions)
    except Exception as error:  # a failure, such as ONNX's 2 GB limit, must not lose the task
        return metrics, [export_failure(error)]
    metrics[metric.MODEL_ONNX_MB] = path.stat().st_size / 1e6
    metrics[metric.MODEL_LATENCY_MS] = latencies_ms[0]
    if second_opinion:
        metrics[metric.MODEL_LATENCY_MS] = second_opinion.mixed(*latencies_ms)
        metrics[metric.MODEL_LATENCY_WORST_MS] = max(latencies_ms)

    difference = 0 if logits is None else deviation(exported_logits, logits)
    if difference <= TOLERATED_DEVIATION:
        return metrics, []
    return metrics, [deviation_flag(difference)]


def _flops_metrics(parts: Exportable) -> dict[str, float]:
    second_opinion = parts.second_opinion
    if second_opinion is None:
        return {metric.FLOPS_INFERENCE: parts.flops}
    most_flops = parts.flops + second_opinion.flops
    return {
        metric.FLOPS_INFERENCE: round(second_opinion.mixed(parts.flops, most_flops)),
        metric.FLOPS_INFERENCE_WORST: most_flops,
        metric.MODEL_DOUBTFUL_PERCENT: second_opinion.percent,
    }


def deviation_flag(difference: float) -> str:
    """Return the flag for a file whose logits differ from its source's by this share."""
    return f"the ONNX model's logits differ from the learned model's by {difference:.1%}"


def export_failure(error: Exception) -> str:
    """Return the flag for an export that has raised `error`."""
    return f"the model could not be exported to ONNX: {reason_for(error)}"


def export(
    parts: Exportable,
    size_px: int,
    novelty_threshold: float,
    metadata: Mapping[str, str],
    path: Path,
    error_threshold: ErrorThreshold | None = None,
) -> None:
    """Join a model's parts into one graph, and write that to `path`."""
    model = parts.joined()
    model.graph.name = "recil"
    _prepend_normalisation(model.graph, parts, size_px)
    has_novelty = any(output.name == "novelty" for output in model.graph.output)

    preprocessing = {
        "size_px": size_px,
        **json.loads(metadata.get("preprocessing", "{}")),
        "input": "uint8, batch x height x width x RGB",
        "in_the_model": {"mean": parts.mean, "std": parts.std},
    }
    helper.set_model_props(model, {**metadata, "preprocessing": json.dumps(preprocessing)})
    set_thresholds(model, novelty_threshold if has_novelty else None, error_threshold)
    onnx.save(model, path)


def _prepend_normalisation(graph: onnx.GraphProto, parts: Exportable, size_px: int) -> None:
    """Make the graph take uint8 pixels in place of normalised images."""
    nodes = [
        helper.make_node("Cast", [INPUT], ["floats"], to=TensorProto.FLOAT),
        helper.make_node("Sub", ["floats", "mean"], ["centred"]),
        helper.make_node("Div", ["centred", "std"], ["scaled"]),
        helper.make_node("Transpose", ["scaled"], [graph.input[0].name], perm=[0, 3, 1, 2]),
    ]
    for node in reversed(nodes):
        graph.node.insert(0, node)
    for name, rgb in (("mean", parts.mean), ("std", parts.std)):
        # A whole row of pixels, since broadcasting three values at a time is ten times as slow.
        row = np.tile(255 * np.array(rgb, np.float32), (size_px, 1))
        graph.initializer.append(numpy_helper.from_array(row, name))
    shape = ("batch", size_px, size_px, 3)
    graph.input[0].CopyFrom(helper.make_tensor_value_info(INPUT, TensorProto.UINT8, shape))


def _append_part(graph: onnx.GraphProto, part: onnx.GraphProto, prefix: str) -> None:
    """Feed `part` from the extractor's outputs of the same names, and add its outputs."""
    prefixed = compose.add_prefix_graph(part, prefix)
    for tensor in part.input:
        graph.node.append(_identity(_EXTRACTOR_PREFIX + tensor.name, prefix + tensor.name))
    graph.node.extend(prefixed.node)
    for tensor in part.output:
        graph.node.append(_identity(prefix + tensor.name, tensor.name))
    graph.initializer.extend(prefixed.initializer)
    graph.output.extend(part.output)


def _identity(source: str, target: str) -> onnx.NodeProto:
    return helper.make_node("Identity", [source], [target])


def set_thresholds(
    model: onnx.ModelProto, novelty: float | None, target: ErrorThreshold | None
) -> None:
    """Add or change the thresholds that are given, in the model's graph and in its metadata.

    `novelty` is the threshold for `unknown`, which needs a model with a novelty score. `target`
    has those for `unsure`.
    """
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    if novelty is not None:
        _set_unknown_output(model.graph, novelty)
        metadata["unknown_threshold"] = str(novelty)
    if target:
        min_score = _or_unreachable(target.min_score)
        temperature = float(metadata.get("temperature", 1))
        manual = set(target.manual_classes)
        is_trusted = [name not in manual for name in json.loads(metadata["classes"])]
        _set_unsure_output(model.graph, min_score, temperature, is_trusted)
        metadata["manual_classes"] = json.dumps(target.manual_classes)
        metadata["max_error"] = str(target.max_error)
        metadata["min_score"] = str(min_score)
        metadata["min_score_together"] = str(_or_unreachable(target.min_score_together))
    helper.set_model_props(model, metadata)


def _or_unreachable(min_score: float | None) -> float:
    return _UNREACHABLE_SCORE if min_score is None else min_score


def _set_unknown_output(graph: onnx.GraphProto, threshold: float) -> None:
    nodes = [helper.make_node("Greater", ["novelty", "unknown_threshold"], [UNKNOWN])]
    _set_boolean_output(graph, nodes, {"unknown_threshold": threshold})


def _set_unsure_output(
    graph: onnx.GraphProto, min_score: float, temperature: float, is_trusted: Sequence[bool]
) -> None:
    """An answer is sure if a trusted class has both the top score and `min_score`."""
    row_max = partial(helper.make_node, "ReduceMax", axes=[1], keepdims=0)
    nodes = [
        helper.make_node("Div", [OUTPUT, "unsure/temperature"], ["unsure/logits"]),
        helper.make_node("Softmax", ["unsure/logits"], ["unsure/scores"], axis=1),
        row_max(["unsure/scores"], ["unsure/top"]),
        helper.make_node("Mul", ["unsure/scores", "unsure/is_trusted"], ["unsure/trusted"]),
        row_max(["unsure/trusted"], ["unsure/trusted_top"]),
        helper.make_node("Max", ["unsure/top", "min_score"], ["unsure/needed"]),
        helper.make_node("Less", ["unsure/trusted_top", "unsure/needed"], [UNSURE]),
    ]
    constants: dict[str, ArrayLike] = {
        "unsure/temperature": temperature,
        "unsure/is_trusted": [is_trusted],
        "min_score": min_score,
    }
    _set_boolean_output(graph, nodes, constants)


def _set_boolean_output(
    graph: onnx.GraphProto, nodes: list[onnx.NodeProto], constants: Mapping[str, ArrayLike]
) -> None:
    """Add the nodes, their constants and the last node's output, in place of any namesakes."""
    computed = {node.output[0] for node in nodes}
    for node in [node for node in graph.node if node.output[0] in computed]:
        graph.node.remove(node)
    graph.node.extend(nodes)

    for tensor in [tensor for tensor in graph.initializer if tensor.name in constants]:
        graph.initializer.remove(tensor)
    for name, value in constants.items():
        graph.initializer.append(numpy_helper.from_array(np.array(value, np.float32), name))

    output_name = nodes[-1].output[0]
    if all(output.name != output_name for output in graph.output):
        graph.output.append(helper.make_tensor_value_info(output_name, TensorProto.BOOL, ["batch"]))
