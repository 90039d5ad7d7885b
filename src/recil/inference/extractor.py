"""Divides a torch network into its extractor and its head, and exports each as an ONNX graph.

The extractor maps images to features, and the head maps those to logits. Tasks that share a frozen
backbone thus need to export it only once.
"""

from collections.abc import Sequence
from copy import deepcopy
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn

from recil.inference.export import OUTPUT, ModelParts
from recil.models.all_depths import AllDepths
from recil.models.backbone import Classifier, Features, Output, means_of_maps
from recil.models.branches import Branches
from recil.models.flops import inference_flops
from recil.models.graph import (
    CUSTOM_LOGITS,
    DEPTHS,
    IMAGES,
    POOLED,
    TOLERATED_DEVIATION,
    Graph,
    deviation,
)
from recil.models.merged_labels import class_logits
from recil.models.tracing import trace
from recil.training.frozen_forward import run_graph


class ExtractorOutputs(NamedTuple):
    """A network's outputs for some photos, with one row for each."""

    logits: Tensor
    pooled: Tensor
    depths: Tensor | None  # the features from several depths, for the novelty score


class Extractor(nn.Module):
    """Maps normalised images to the tensors that `outputs` names.

    A plain network is cut off before its head. One with a `forward` of its own cannot be cut, so
    its logits are among the outputs.
    """

    def __init__(self, network: Classifier, with_depths: bool = False) -> None:
        super().__init__()
        self.network = network
        self.outputs = [POOLED]
        if with_depths:
            self.outputs.append(DEPTHS)
        if not network.is_plain:
            self.outputs.append(CUSTOM_LOGITS)

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        network = self.network
        if network.is_plain:
            network = Classifier(network.backbone, nn.Identity())

        tensors = {}
        if DEPTHS in self.outputs:
            output, depths = output_and_depths(network, images)
            tensors[DEPTHS] = torch.cat(depths, 1)
        else:
            output = network(images)
        tensors[POOLED] = output.pooled
        tensors[CUSTOM_LOGITS] = output.logits
        return tuple(tensors[name] for name in self.outputs)

    @torch.no_grad()
    def apply_head(self, extracted: Sequence[Tensor]) -> ExtractorOutputs:
        """Apply the head to the outputs of this module, or of its graph."""
        tensors = dict(zip(self.outputs, extracted, strict=True))
        pooled = tensors[POOLED]
        logits = tensors[CUSTOM_LOGITS] if CUSTOM_LOGITS in tensors else self.network.head(pooled)
        return ExtractorOutputs(logits, pooled, tensors.get(DEPTHS))

    def on_cpu(self) -> Self:
        """Return a copy to export, or to check an export with. A GPU is too imprecise for that."""
        return deepcopy(self).cpu().eval()

    def export(self, size_px: int, **facts: object) -> Graph:
        """Return this module as an ONNX graph, which stores its FLOPs and the other `facts`."""
        module = self.on_cpu()
        images = _blank_images(size_px)
        model = trace(module, {IMAGES: images}, self.outputs)
        return Graph.of(model, flops=inference_flops(module, images[:1]), **facts)

    @torch.no_grad()
    def is_matched_by(self, graph: Graph, images: Tensor) -> bool:
        """Return whether the graph gives this module's outputs for the images, up to rounding."""
        pairs = zip(run_graph(graph, images), self.on_cpu()(images), strict=True)
        deviations = [deviation(exported.numpy(), expected.numpy()) for exported, expected in pairs]
        return max(deviations) <= TOLERATED_DEVIATION

    def parts(
        self, size_px: int, labels_by_class: Sequence[Sequence[int]], graph: Graph | None = None
    ) -> ModelParts:
        """Return the model that answers these classes. `graph` is this module's, if exported."""
        graph = graph or self.export(size_px)
        if self.network.is_plain:
            head = _ActiveClassesHead(deepcopy(self.network.head).cpu(), labels_by_class)
            input_name = POOLED
        else:
            head = _ActiveClassesHead(None, labels_by_class)
            input_name = CUSTOM_LOGITS

        extracted = run_graph(graph, _blank_images(size_px))
        features = extracted[self.outputs.index(input_name)]
        traced_head = trace(head, {input_name: features}, [OUTPUT])
        return ModelParts(
            mean=self.network.backbone.mean,
            std=self.network.backbone.std,
            extractor=graph,
            head=traced_head.graph,
            head_flops=inference_flops(head, features[:1]),
        )


def output_and_depths(network: Classifier, images: Tensor) -> tuple[Output, list[Tensor]]:
    """Return a network's output, and its features from several depths, from one forward pass.

    The last layer alone would not do for the novelty score: a blank photo lies right among the
    classes there.
    """
    backbone = network.backbone
    if isinstance(backbone, Branches):
        # It returns only each branch's last map, so the earlier ones come from the first branch.
        first_branch_maps: list[Tensor] = []

        def keep_maps(_module: nn.Module, _inputs: object, features: Features) -> None:
            first_branch_maps.extend(features.maps)

        with backbone.branches[0].register_forward_hook(keep_maps):
            output = network(images)
        return output, means_of_maps([*first_branch_maps[:-1], output.maps[-1]]).parts

    output = network(images)
    earlier_maps = [] if isinstance(backbone, AllDepths) else output.maps[:-1]
    return output, [*means_of_maps(earlier_maps).parts, output.pooled]


class _ActiveClassesHead(nn.Module):
    """A head that gives the answered classes' logits. Without a `head`, its input is the logits."""

    def __init__(self, head: nn.Module | None, labels_by_class: Sequence[Sequence[int]]) -> None:
        super().__init__()
        self.head = head
        self.labels_by_class = labels_by_class

    def forward(self, features: Tensor) -> Tensor:
        logits = features if self.head is None else self.head(features)
        return class_logits(logits, self.labels_by_class)


def _blank_images(size_px: int) -> Tensor:
    return torch.zeros(2, 3, size_px, size_px)
