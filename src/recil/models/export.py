"""Joins preprocessing, extractor and head into one ONNX file, which also holds the class names."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import torch
from onnx import TensorProto, compose, helper, numpy_helper
from torch import Tensor, nn

from recil import metric
from recil.models.extractor import DEPTHS, IMAGES, OWN_LOGITS, POOLED, Extractor
from recil.models.flops import inference_flops
from recil.models.graph import TOLERATED_DEVIATION, Graph, deviation, median_ms, trace
from recil.models.normalise import Normalise
from recil.models.novelty import Novelty
from recil.models.onnx_runner import open_session
from recil.models.threshold import NOVELTY, set_threshold
from recil.support.errors import reason_for
from recil.support.files import replacing

INPUT, OUTPUT, FEATURES = "pixels", "logits", "features"
ONNX_CHECK_IMAGES = 16
_PREFIX = "extractor/"


@dataclass(frozen=True)
class Deployed:
    """A model that maps uint8 pixels (batch × height × width × RGB) to a logit for each label."""

    extractor: Extractor
    graph: Graph | None = None  # the extractor's, if it is exported already
    labels: Sequence[int] | None = None  # by default all
    novelty: Novelty | None = None  # adds the outputs `novelty`, `features` and `unknown`
    threshold: float = 0


class _Top(nn.Module):
    """All that follows the extractor."""

    def __init__(self, model: Deployed) -> None:
        super().__init__()
        network = model.extractor.network
        self.head = deepcopy(network.head).cpu() if network.is_plain else nn.Identity()
        self.labels, self.novelty = model.labels, model.novelty
        self.inputs = [POOLED if network.is_plain else OWN_LOGITS] + [DEPTHS] * bool(self.novelty)
        self.outputs = [OUTPUT, NOVELTY, FEATURES] if self.novelty else [OUTPUT]

    def forward(self, features: Tensor, depths: Tensor | None = None) -> tuple[Tensor, ...]:
        logits = self.head(features)
        if self.labels is not None and len(self.labels) != logits.shape[1]:
            logits = logits[:, self.labels]
        if self.novelty is None or depths is None:
            return (logits,)
        whitened = self.novelty.whiten(depths)
        return logits, self.novelty(whitened), whitened


def export(model: Deployed, size_px: int, metadata: Mapping[str, str], path: Path) -> int:
    """Write the model to `path`, and return the FLOPs of one prediction."""
    graph, top = model.graph or model.extractor.export(size_px), _Top(model)
    extracted = dict(
        zip(model.extractor.outputs, graph(torch.zeros(2, 3, size_px, size_px)), strict=True)
    )
    proto = trace(top, {name: extracted[name] for name in top.inputs}, top.outputs)
    extractor = compose.add_prefix(onnx.load_from_string(graph.content), _PREFIX, inplace=True)
    backbone = model.extractor.network.backbone
    _prepend_normalising(extractor.graph, Normalise(backbone.mean, backbone.std), size_px)
    links = [(_PREFIX + one.name, one.name) for one in proto.graph.input]
    proto.graph.CopyFrom(
        compose.merge_graphs(extractor.graph, proto.graph, links, outputs=top.outputs, name="recil")
    )
    preprocessing = {
        "size_px": size_px,
        **json.loads(metadata.get("preprocessing", "{}")),
        "input": "uint8, batch x height x width x RGB",
        "in_the_model": {"mean": backbone.mean, "std": backbone.std},
    }
    helper.set_model_props(proto, {**metadata, "preprocessing": json.dumps(preprocessing)})
    if model.novelty:
        set_threshold(proto, model.threshold)
    onnx.save(proto, path)
    head_flops = inference_flops(top.head, extracted[top.inputs[0]][:1])
    return graph.flops + head_flops + (model.novelty.flops if model.novelty else 0)


def _prepend_normalising(graph: onnx.GraphProto, normalise: Normalise, size_px: int) -> None:
    """Make the graph take uint8 pixels in place of normalised images."""
    steps = [
        helper.make_node("Cast", [INPUT], ["floats"], to=TensorProto.FLOAT),
        helper.make_node("Sub", ["floats", "mean"], ["centred"]),
        helper.make_node("Div", ["centred", "std"], ["scaled"]),
        helper.make_node("Transpose", ["scaled"], [_PREFIX + IMAGES], perm=[0, 3, 1, 2]),
    ]
    for node in reversed(steps):
        graph.node.insert(0, node)
    for name, rgb in normalise.named_buffers():
        # A whole row of pixels, since broadcasting three values at a time is ten times as slow.
        graph.initializer.append(
            numpy_helper.from_array(np.tile(rgb.flatten(), (size_px, 1)), name)
        )
    shape = "batch", size_px, size_px, 3
    graph.input[0].CopyFrom(helper.make_tensor_value_info(INPUT, TensorProto.UINT8, shape))


def export_and_measure(
    model: Deployed,
    metadata: Mapping[str, str],
    pixels: Tensor,
    logits: Tensor | None,
    path: Path,
) -> tuple[dict[str, float], list[str]]:
    """Write the model to `path`, and return metrics and flags.

    The file is run on `pixels`, and should give `logits` if there are any.
    """
    network, size_px, photos = model.extractor.network, pixels.shape[1], pixels.numpy()
    metrics: dict[str, float] = {
        metric.MODEL_PARAMS: sum(one.numel() for one in network.parameters())
    }
    try:
        with replacing(path) as draft:
            metrics[metric.FLOPS_INFERENCE] = export(model, size_px, metadata, draft)
            session = open_session(draft)
            (exported,) = session.run([OUTPUT], {INPUT: photos})
            (latency_ms,) = median_ms([lambda: session.run(None, {INPUT: photos[:1]})])
    except Exception as error:  # a failure, such as ONNX's 2 GB limit, must not lose the task
        with suppress(Exception):
            blank = torch.zeros(1, 3, size_px, size_px)
            metrics[metric.FLOPS_INFERENCE] = inference_flops(deepcopy(network).cpu(), blank)
        return metrics, [f"the model could not be exported to ONNX: {reason_for(error)}"]
    metrics |= {
        metric.MODEL_ONNX_MB: path.stat().st_size / 1e6,
        metric.MODEL_LATENCY_MS: latency_ms,
    }
    off = 0 if logits is None else deviation(torch.from_numpy(exported), logits)
    if off <= TOLERATED_DEVIATION:
        return metrics, []
    return metrics, [f"the ONNX model's logits differ from PyTorch's by {off:.1%}"]
