"""What every backbone offers, and the classifier built on one."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor, nn

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)


class Features(NamedTuple):
    pooled: Tensor  # batch × width
    maps: list[Tensor]  # each stage's output, batch × channels × height × width


class Depths(NamedTuple):
    parts: list[Tensor]  # each is batch × its own width, the shallowest first
    maps: list[Tensor]  # that the parts are means of; none for a transformer's tokens


class Output(NamedTuple):
    logits: Tensor
    pooled: Tensor
    maps: list[Tensor]


class Backbone(nn.Module):
    """Maps normalised images to `Features`."""

    width: int
    pretrained = False
    size_px = 32  # of an image that it takes; most backbones take any size
    description: dict[str, str] | None = None  # the files that rebuild it, unless its name does
    # Of RGB values from 0 to 1, as the backbone expects them normalised.
    mean: tuple[float, ...] = IMAGENET_MEAN
    std: tuple[float, ...] = IMAGENET_STD

    def depths(self, images: Tensor) -> Depths:
        """Return features from several depths, which by default are the means of the maps."""
        return means_of_maps(self(images).maps)

    def drop_final_relu(self) -> None:
        """Let features go negative, as cosine heads prefer. Not every backbone can."""


def means_of_maps(maps: list[Tensor]) -> Depths:
    return Depths([one.mean((2, 3)) for one in maps], maps)


def evenly_spaced_blocks(block_count: int) -> list[int]:
    """Return the index of the last block in each quarter of a transformer."""
    return sorted({math.ceil(block_count * quarter / 4) - 1 for quarter in (1, 2, 3, 4)})


def summaries_of_tokens(states: Sequence[Tensor], prefix_tokens: int) -> Depths:
    """Return each state's class token, if it has one, and the mean of its patch tokens."""
    parts = []
    for tokens in states:
        if prefix_tokens:
            parts.append(tokens[:, 0])
        parts.append(tokens[:, prefix_tokens:].mean(1))
    return Depths(parts, [])


class Classifier(nn.Module):
    def __init__(self, backbone: Backbone, head: nn.Module) -> None:
        super().__init__()
        self.backbone = backbone
        self.head = head

    @property
    def is_plain(self) -> bool:
        """Whether the logits are the head's of the pooled features. A subclass may differ."""
        return type(self).forward is Classifier.forward

    def forward(self, images: Tensor) -> Output:
        features = self.backbone(images)
        return Output(self.head(features.pooled), features.pooled, features.maps)
