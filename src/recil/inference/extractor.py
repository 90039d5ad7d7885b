"""Divides a torch network into its extractor and its head, and exports each as an ONNX graph."""

import io
import warnings
from collections.abc import Mapping, Sequence
from copy import deepcopy
from typing import NamedTuple, Self
from unittest.mock import patch

import onnx
import torch
from torch import Tensor, nn

from recil.inference.export import OUTPUT, Parts
from recil.models.backbone import Classifier, Output, means_of_maps
from recil.models.branches import Branches
from recil.models.flops import inference_flops
from recil.models.graph import (
    DEPTHS,
    IMAGES,
    OWN_LOGITS,
    POOLED,
    TOLERATED_DEVIATION,
    Graph,
    deviation,
)
from recil.models.layers import AllDepths
from recil.training.frozen_forward import run_graph

_OPSET = 17


class Extracted(NamedTuple):
    """What a network makes of some photos, with one row for each."""

    logits: Tensor
    pooled: Tensor
    depths: Tensor | None  # the features of the novelty score


class Extractor(nn.Module):
    """Maps normalised images to the tensors that `outputs` names."""

    def __init__(self, network: Classifier, with_depths: bool = False) -> None:
        super().__init__()
        self.network = network
        self.outputs = [POOLED] + [DEPTHS] * with_depths + [OWN_LOGITS] * (not network.is_plain)

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        network = self.network
        if network.is_plain:
            network = Classifier(network.backbone, nn.Identity())
        if DEPTHS in self.outputs:
            output, parts = output_and_depths(network, images)
        else:
            output, parts = network(images), []
        found = {POOLED: output.pooled, OWN_LOGITS: output.logits}
        return tuple(torch.cat(parts, 1) if one == DEPTHS else found[one] for one in self.outputs)

    @torch.no_grad()
    def reading(self, extracted: Sequence[Tensor]) -> Extracted:
        """Apply the head to the outputs of this module, or of its graph."""
        named = dict(zip(self.outputs, extracted, strict=True))
        logits = named[OWN_LOGITS] if OWN_LOGITS in named else self.network.head(named[POOLED])
        return Extracted(logits, named[POOLED], named.get(DEPTHS))

    def on_cpu(self) -> Self:
        """Return a copy to export, or to check an export by, for which a GPU is too coarse."""
        return deepcopy(self).cpu().eval()

    def export(self, size_px: int, **facts: object) -> Graph:
        on_cpu, blank = self.on_cpu(), torch.zeros(2, 3, size_px, size_px)
        model = _trace(on_cpu, {IMAGES: blank}, self.outputs)
        return Graph.of(model, flops=inference_flops(on_cpu, blank[:1]), **facts)

    @torch.no_grad()
    def is_matched_by(self, graph: Graph, images: Tensor) -> bool:
        outputs = zip(run_graph(graph, images), self.on_cpu()(images), strict=True)
        return (
            max(deviation(one.numpy(), own.numpy()) for one, own in outputs) <= TOLERATED_DEVIATION
        )

    def parts(self, size_px: int, labels: Sequence[int], graph: Graph | None = None) -> Parts:
        """Return the model that answers `labels`. `graph` is this module's, if it is exported."""
        graph, network = graph or self.export(size_px), self.network
        head = _Answering(deepcopy(network.head).cpu() if network.is_plain else None, labels)
        name = POOLED if network.is_plain else OWN_LOGITS
        features = run_graph(graph, torch.zeros(2, 3, size_px, size_px))[self.outputs.index(name)]
        traced, flops = (
            _trace(head, {name: features}, [OUTPUT]),
            inference_flops(head, features[:1]),
        )
        return Parts(network.backbone.mean, network.backbone.std, graph, traced.graph, flops)


class _Answering(nn.Module):
    """A head without the logits of retired classes."""

    def __init__(self, head: nn.Module | None, labels: Sequence[int]) -> None:
        super().__init__()
        self.head, self.labels = head, labels

    def forward(self, features: Tensor) -> Tensor:
        logits = features if self.head is None else self.head(features)
        return logits if len(self.labels) == logits.shape[1] else logits[:, self.labels]


def _trace(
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
            opset_version=_OPSET,
            dynamo=False,
        )
    return onnx.load_from_string(graph.getvalue())


def output_and_depths(network: Classifier, images: Tensor) -> tuple[Output, list[Tensor]]:
    """Return a network's output, and its features from several depths, from one forward pass.

    The last layer alone would not do: a blank photo lies right among the classes there.
    """
    backbone = network.backbone
    if isinstance(backbone, Branches):  # its own maps are only the last of each branch
        first: list[Tensor] = []
        with backbone.branches[0].register_forward_hook(lambda *call: first.extend(call[2].maps)):
            output = network(images)
        return output, means_of_maps([*first[:-1], output.maps[-1]]).parts
    output = network(images)
    earlier = [] if isinstance(backbone, AllDepths) else output.maps[:-1]
    return output, [*means_of_maps(earlier).parts, output.pooled]
