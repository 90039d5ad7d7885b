"""Augments a batch. Random numbers come from the CPU, so a seed acts alike on every device."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from recil.config.values import Augment
from recil.models.views import rotate
from recil.training.loader import ImageLoader, to_device

# The defaults of torchvision's RandomResizedCrop, which the paper's code uses.
_CROP_AREA_RANGE = (0.08, 1.0)
_CROP_LOG_ASPECT = math.log(4 / 3)
# For `shift`, as shares of the image's side.
_SHIFT_SIDE_RANGE = (0.6, 1.1)
_MOST_SHIFT = 0.1
# For `cifar`, as in PyCIL: 4 of 32 pixels, and a factor on the brightness.
_CIFAR_PADDING = 1 / 8
_CIFAR_BRIGHTNESS = 63 / 255
_WITHOUT_FLIPS = ("none", "shift", "rotate")


def augmented(ids: Tensor, loader: ImageLoader, augmentation: Augment) -> tuple[Tensor, Tensor]:
    """Load the images `ids`, and return what `augment` does."""
    pixels = loader.pixels(ids)
    if augmentation == "cifar":  # its black padding and its brightness precede the normalisation
        pixels = _random_brightness(_padded_crop(pixels))
    return augment(loader.normalised(pixels), augmentation)


def augment(images: Tensor, augmentation: Augment) -> tuple[Tensor, Tensor]:
    """Return the augmented images, and a mask on the CPU of those that were flipped."""
    if augmentation == "crop":
        images = _random_crop(images)
    elif augmentation == "shift":
        images = _random_shift(images)
    elif augmentation == "rotate":
        radians = 2 * math.pi * torch.rand(len(images))
        images = rotate(images, to_device(radians, images.device))

    flipped = draw_flips(len(images), augmentation)
    if augmentation not in _WITHOUT_FLIPS:
        mask = to_device(flipped, images.device).view(-1, 1, 1, 1)
        images = torch.where(mask, images.flip(3), images)
    return images, flipped


def draw_flips(count: int, augmentation: Augment) -> Tensor:
    """Return a random mask of the images to flip, which is all False if there are no flips."""
    if augmentation in _WITHOUT_FLIPS:
        return torch.zeros(count, dtype=torch.bool)
    return torch.rand(count) < 0.5


def _padded_crop(pixels: Tensor) -> Tensor:
    """Move each image, which is height × width × RGB, by whole pixels, and fill up with black."""
    count, side, _, _ = pixels.shape
    padding = round(_CIFAR_PADDING * side)
    padded = F.pad(pixels, (0, 0, padding, padding, padding, padding))
    windows = padded.unfold(1, side, 1).unfold(2, side, 1)
    top, left = torch.randint(2 * padding + 1, (2, count))
    return windows[torch.arange(count), top, left].permute(0, 2, 3, 1).contiguous()


def _random_brightness(pixels: Tensor) -> Tensor:
    factors = 1 + torch.empty(len(pixels), 1, 1, 1).uniform_(-_CIFAR_BRIGHTNESS, _CIFAR_BRIGHTNESS)
    return (factors * pixels).clamp(max=255).byte()


def _random_crop(images: Tensor) -> Tensor:
    count = len(images)
    area = torch.empty(count).uniform_(*_CROP_AREA_RANGE)
    aspect = torch.empty(count).uniform_(-_CROP_LOG_ASPECT, _CROP_LOG_ASPECT).exp()
    sides = torch.stack([area * aspect, area / aspect], 1).sqrt().clamp(max=1)
    centres = (1 - sides) * (2 * torch.rand(count, 2) - 1)
    return _resample_windows(images, sides, centres)


def _random_shift(images: Tensor) -> Tensor:
    """Move and zoom, but keep proportions and handedness, which may tell a part from others."""
    sides = torch.empty(len(images), 1).uniform_(*_SHIFT_SIDE_RANGE).expand(-1, 2)
    centres = torch.empty(len(images), 2).uniform_(-2 * _MOST_SHIFT, 2 * _MOST_SHIFT)
    return _resample_windows(images, sides, centres)


def _resample_windows(images: Tensor, sides: Tensor, centres: Tensor) -> Tensor:
    """Enlarge a different window of each image. torchvision gives a whole batch the same one.

    Both are batch × (x, y). `sides` are shares of the image's, and `centres` run from −1 to 1.
    """
    affine = torch.cat([torch.diag_embed(sides), centres[:, :, None]], 2)
    grid = F.affine_grid(to_device(affine, images.device), list(images.shape), align_corners=False)
    return F.grid_sample(images, grid, padding_mode="border", align_corners=False)
