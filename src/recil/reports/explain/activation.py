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

_LEAST_CELLS = 4  # a feature map with fewer cells across is too coarse to locate anything
_OCCLUSION_CELLS = 7


class Activation(NamedTuple):
    weights: Tensor  # height × width, from 0 to 1
    technique: str


def activation_map(network: Classifier, image: Tensor, label: int) -> Activation:
    """Return the map of the evidence for class `label` in one normalised image.

    Each branch of the backbone counts by what it adds to the class's logit.
    """
    network.eval()
    backbone = network.backbone
    branches = backbone.branches if isinstance(backbone, Branches) else [backbone]
    with torch.enable_grad():
        tracked = image[None].detach().requires_grad_()
        features = [branch(tracked) for branch in branches]
        maps = [_deepest_usable(one.maps) for one in features if one.maps]
        pooled = torch.cat([one.pooled for one in features], 1)
        evidence = (pooled * _feature_weights(network, pooled.detach(), label)).sum()
        gradients = torch.autograd.grad(evidence, maps, allow_unused=True) if maps else ()
    # A transformer's maps get no gradient, and an overridden forward() may not use the maps.
    if not (maps and network.is_plain) or any(gradient is None for gradient in gradients):
        cells, technique = _by_occlusion(network, image, label), "occlusion"
    else:
        products = [gradient * one.detach() for gradient, one in zip(gradients, maps, strict=True)]
        cells, technique = torch.cat(products, 1).sum(1)[0], "class activation"
    weights = F.interpolate(cells[None, None], image.shape[1:], mode="bilinear")[0, 0].relu()
    return Activation((weights / weights.max().clamp(min=1e-12)).cpu(), technique)


def _deepest_usable(maps: Sequence[Tensor]) -> Tensor:
    return next((one for one in reversed(maps) if one.shape[-1] >= _LEAST_CELLS), maps[0])


def _lead(logits: Tensor, label: int) -> Tensor:
    """Return the class's logit minus the mean logit, since only differences decide the answer."""
    return logits[:, label] - logits.mean(1)


def _feature_weights(network: Classifier, pooled: Tensor, label: int) -> Tensor:
    """Return weights whose dot product with `pooled` is the class's lead, as for a linear head.

    The gradient alone is not enough: for a cosine head it lacks the component along the feature, so
    the map would sum to 0.
    """
    lead = _lead(network.head(pooled.requires_grad_()), label).sum()
    (gradient,) = torch.autograd.grad(lead, pooled)
    missing = lead - (gradient * pooled).sum()
    return (gradient + missing * pooled / pooled.square().sum().clamp(min=1e-12)).detach()


@torch.no_grad()
def _by_occlusion(network: Classifier, image: Tensor, label: int) -> Tensor:
    """Return how far the class's lead falls as a grey square hides each cell of a grid.

    The square also hides half of each neighbouring cell.
    """
    cell_px = image.shape[-1] / _OCCLUSION_CELLS
    spans = [
        slice(max(0, math.floor((cell - 0.5) * cell_px)), math.ceil((cell + 1.5) * cell_px))
        for cell in range(_OCCLUSION_CELLS)
    ]
    images = image.repeat(_OCCLUSION_CELLS**2 + 1, 1, 1, 1)
    for covered, (rows, columns) in zip(images[1:], product(spans, spans), strict=True):
        covered[:, rows, columns] = 0
    leads = torch.cat([_lead(network(batch).logits, label) for batch in images.split(10)])
    return (leads[0] - leads[1:]).view(_OCCLUSION_CELLS, _OCCLUSION_CELLS)
