"""Computes class activation maps, which show where in a photo the evidence for a class lies."""

import math
from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from recil.models.backbone import Classifier
from recil.models.branches import Branches

_MIN_MAP_WIDTH = 4  # a feature map with fewer cells across is too coarse to locate anything
_OCCLUSION_GRID = 7  # cells across
_OCCLUSION_BATCH_SIZE = 10


class Activation(NamedTuple):
    weights: Tensor  # height × width, from 0 to 1
    technique: str  # "class activation" or "occlusion"


def activation_map(network: Classifier, image: Tensor, label: int) -> Activation:
    """Return the map of the evidence for class `label` in one normalised image.

    It comes from the gradients of the feature maps where that is possible, and else from occlusion.
    """
    network.eval()
    technique = "class activation"
    cells = _evidence_by_gradients(network, image, label)
    if cells is None:
        technique = "occlusion"
        cells = _evidence_by_occlusion(network, image, label)

    upsampled = F.interpolate(cells[None, None], image.shape[1:], mode="bilinear")[0, 0]
    weights = upsampled.relu()
    weights = weights / weights.max().clamp(min=1e-12)
    return Activation(weights.cpu(), technique)


def _evidence_by_gradients(network: Classifier, image: Tensor, label: int) -> Tensor | None:
    """Return what each cell of the feature maps adds to the class's margin, over all branches.

    Return None if the maps do not explain the logits. A transformer's maps get no gradient, and an
    overridden forward() may not use them.
    """
    backbone = network.backbone
    branches = backbone.branches if isinstance(backbone, Branches) else [backbone]
    with torch.enable_grad():
        batch = image[None].detach().requires_grad_()
        outputs = [branch(batch) for branch in branches]
        feature_maps = [_deepest_usable(output.maps) for output in outputs if output.maps]
        if not feature_maps or not network.is_plain:
            return None

        pooled = torch.cat([output.pooled for output in outputs], dim=1)
        margin = (pooled * _linearised_head(network, pooled.detach(), label)).sum()
        gradients = torch.autograd.grad(margin, feature_maps, allow_unused=True)
    if any(gradient is None for gradient in gradients):
        return None

    contributions = [
        gradient * feature_map.detach()
        for gradient, feature_map in zip(gradients, feature_maps, strict=True)
    ]
    return torch.cat(contributions, dim=1).sum(dim=1)[0]


def _deepest_usable(feature_maps: Sequence[Tensor]) -> Tensor:
    for feature_map in reversed(feature_maps):
        if feature_map.shape[-1] >= _MIN_MAP_WIDTH:
            return feature_map
    return feature_maps[0]


def _margin(logits: Tensor, label: int) -> Tensor:
    """Return the class's logit minus the mean logit, since only differences decide the answer."""
    return logits[:, label] - logits.mean(dim=1)


def _linearised_head(network: Classifier, pooled: Tensor, label: int) -> Tensor:
    """Return weights whose dot product with `pooled` is the class's margin, as for a linear head.

    The gradient alone is not enough: for a cosine head it lacks the component along the feature, so
    the map would sum to 0.
    """
    logits = network.head(pooled.requires_grad_())
    margin = _margin(logits, label).sum()
    (gradient,) = torch.autograd.grad(margin, pooled)

    unexplained = margin - (gradient * pooled).sum()
    along_feature = unexplained * pooled / pooled.square().sum().clamp(min=1e-12)
    return (gradient + along_feature).detach()


@torch.no_grad()
def _evidence_by_occlusion(network: Classifier, image: Tensor, label: int) -> Tensor:
    """Return how far the class's margin falls as a grey square hides each cell of a grid.

    The square also hides half of each neighbouring cell.
    """
    cell_px = image.shape[-1] / _OCCLUSION_GRID
    spans = []
    for cell in range(_OCCLUSION_GRID):
        start = max(0, math.floor((cell - 0.5) * cell_px))
        stop = math.ceil((cell + 1.5) * cell_px)
        spans.append(slice(start, stop))

    # The first image stays whole.
    images = image.repeat(1 + _OCCLUSION_GRID**2, 1, 1, 1)
    for occluded, (rows, columns) in zip(images[1:], product(spans, spans), strict=True):
        occluded[:, rows, columns] = 0

    batches = images.split(_OCCLUSION_BATCH_SIZE)
    margins = torch.cat([_margin(network(batch).logits, label) for batch in batches])
    return (margins[0] - margins[1:]).view(_OCCLUSION_GRID, _OCCLUSION_GRID)
