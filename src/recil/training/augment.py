"""Augments a batch. Random numbers come from the CPU, so a seed acts alike on every device."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from recil.config.values import Augment
from recil.models.layers import turned
from recil.training.loader import send

# The defaults of torchvision's RandomResizedCrop, which the paper's code uses.
_CROP_AREA = (0.08, 1.0)
_CROP_LOG_ASPECT = math.log(4 / 3)
_WINDOW_SIDE, _MOST_SHIFT = (0.6, 1.1), 0.1  # as shares of the side
_WITHOUT_FLIPS = ("none", "shift", "rotate")


def augment(images: Tensor, kind: Augment) -> tuple[Tensor, Tensor]:
    """Return the augmented images, and a mask on the CPU of those that were flipped."""
    if kind == "crop":
        images = _crop(images)
    if kind == "shift":
        images = _shift(images)
    if kind == "rotate":
        images = turned(images, send(2 * math.pi * torch.rand(len(images)), images.device))
    flipped = draw_flips(len(images), kind)
    if kind in _WITHOUT_FLIPS:
        return images, flipped
    where = send(flipped, images.device).view(-1, 1, 1, 1)
    return torch.where(where, images.flip(3), images), flipped


def draw_flips(count: int, kind: Augment) -> Tensor:
    return (
        torch.zeros(count, dtype=torch.bool) if kind in _WITHOUT_FLIPS else torch.rand(count) < 0.5
    )


def _crop(images: Tensor) -> Tensor:
    count = len(images)
    area = torch.empty(count).uniform_(*_CROP_AREA)
    aspect = torch.empty(count).uniform_(-_CROP_LOG_ASPECT, _CROP_LOG_ASPECT).exp()
    sides = torch.stack([area * aspect, area / aspect], 1).sqrt().clamp(max=1)
    return _windows(images, sides, (1 - sides) * (2 * torch.rand(count, 2) - 1))


def _shift(images: Tensor) -> Tensor:
    """Move and zoom, but keep proportions and handedness, which may tell a part from others."""
    sides = torch.empty(len(images), 1).uniform_(*_WINDOW_SIDE).expand(-1, 2)
    centres = torch.empty(len(images), 2).uniform_(-2 * _MOST_SHIFT, 2 * _MOST_SHIFT)
    return _windows(images, sides, centres)


def _windows(images: Tensor, sides: Tensor, centres: Tensor) -> Tensor:
    """Resample each image's own window at once. torchvision gives a whole batch the same one."""
    affine = send(torch.cat([torch.diag_embed(sides), centres[:, :, None]], 2), images.device)
    grid = F.affine_grid(affine, list(images.shape), align_corners=False)
    return F.grid_sample(images, grid, padding_mode="border", align_corners=False)
