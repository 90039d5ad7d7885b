"""The interface of every backbone, and the classifier that joins a backbone and a head."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor, nn

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)


class Features(NamedTuple):
    """A backbone's output.

    Attributes:
        pooled: One feature vector per image, batch × the backbone's `width`.
        maps: Each stage's output, batch × channels × rows × columns, the shallowest first.
    """

    pooled: Tensor
    maps: list[Tensor]


class Depths(NamedTuple):
    """Feature vectors from several depths of a backbone."""

    parts: list[Tensor]  # each is batch × its own width, the shallowest first
    maps: list[Tensor]  # the feature maps that were averaged; empty for a transformer's tokens


class Output(NamedTuple):
    """A classifier's output.

    Attributes:
        logits: batch × classes.
        pooled: The backbone's feature vectors, batch × width.
        maps: The backbone's feature maps, as in `Features`.
    """

    logits: Tensor
    pooled: Tensor
    maps: list[Tensor]


class Backbone(nn.Module):
    """The base class of feature extractors.

    A subclass sets `width`, and implements `forward`, which maps normalised images
    (batch × 3 × rows × columns) to `Features`.

    Attributes:
        width: The length of the pooled feature vector.
        pretrained: Whether it started from pretrained weights.
        licence: The licence tag that the publisher gives those weights, if known.
        size_px: An image size that it accepts. Most backbones accept any.
        description: The text of the config files that rebuild it, by file name, if its name cannot.
        mean: The mean of each colour in the normalisation that it expects, for RGB from 0 to 1.
        std: The standard deviations of that normalisation.
    """

    width: int
    pretrained = False
    licence: str | None = None
    size_px = 32
    description: dict[str, str] | None = None
    mean: tuple[float, ...] = IMAGENET_MEAN
    std: tuple[float, ...] = IMAGENET_STD

    def depths(self, images: Tensor) -> Depths:
        """Return features of `images` from several depths, by default each feature map's mean."""
        return means_of_maps(self(images).maps)

    def drop_final_relu(self) -> None:
        """Remove the last ReLU where possible, since cosine heads prefer signed features."""

    def split_after(self, stages: int) -> nn.Module | None:
        """Return the first `stages` stages as a module, or None if the backbone cannot be split.

        From then on, `forward` takes either images or that module's output.
        """
        return None


class Classifier(nn.Module):
    """A backbone followed by a head. It maps normalised images to an `Output`.

    Args:
        backbone: The feature extractor.
        head: Maps the pooled features (batch × width) to logits (batch × classes).
    """

    def __init__(self, backbone: Backbone, head: nn.Module) -> None:
        super().__init__()
        self.backbone = backbone
        self.head = head

    @property
    def is_plain(self) -> bool:
        """Whether the logits are `head(pooled)`, which holds unless `forward` is overridden."""
        return type(self).forward is Classifier.forward

    def forward(self, images: Tensor) -> Output:
        """Return the logits and features of `images`, which are batch × 3 × rows × columns."""
        features = self.backbone(images)
        return Output(self.head(features.pooled), features.pooled, features.maps)


def means_of_maps(maps: list[Tensor]) -> Depths:
    """Return each feature map's spatial mean."""
    return Depths([feature_map.mean((2, 3)) for feature_map in maps], maps)


def evenly_spaced_blocks(block_count: int) -> list[int]:
    """Return the index of the last block in each quarter of a transformer."""
    return sorted({math.ceil(block_count * quarter / 4) - 1 for quarter in (1, 2, 3, 4)})


def summaries_of_tokens(states: Sequence[Tensor], prefix_tokens: int) -> Depths:
    """Return each hidden state's class token, if it has one, and the mean of its patch tokens.

    `prefix_tokens` is the number of class and register tokens in front of the patch tokens.
    """
    parts = []
    for tokens in states:
        if prefix_tokens:
            parts.append(tokens[:, 0])
        parts.append(tokens[:, prefix_tokens:].mean(1))
    return Depths(parts, maps=[])
