"""The extractor: all of a network before its head, which is nearly all of a prediction's cost.

It is exported apart from the head, so that a frozen one is exported once, and so that it alone can
be quantised.
"""

from collections.abc import Sequence
from copy import deepcopy
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn

from recil.models.backbone import Classifier
from recil.models.flops import inference_flops
from recil.models.graph import Graph, trace
from recil.models.novelty import output_and_depths

IMAGES, POOLED, DEPTHS, OWN_LOGITS = "images", "pooled", "depths", "own_logits"


class Reading(NamedTuple):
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
    def reading(self, extracted: Sequence[Tensor]) -> Reading:
        """Apply the head to the outputs of this module, or of its graph."""
        named = dict(zip(self.outputs, extracted, strict=True))
        logits = named[OWN_LOGITS] if OWN_LOGITS in named else self.network.head(named[POOLED])
        return Reading(logits, named[POOLED], named.get(DEPTHS))

    def on_cpu(self) -> Self:
        """Return a copy to export, or to check an export by, for which a GPU is too coarse."""
        return deepcopy(self).cpu().eval()

    def export(self, size_px: int) -> Graph:
        on_cpu, blank = self.on_cpu(), torch.zeros(2, 3, size_px, size_px)
        model = trace(on_cpu, {IMAGES: blank}, self.outputs)
        return Graph.of(model, inference_flops(on_cpu, blank[:1]))
