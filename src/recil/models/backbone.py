"""The interface of every backbone, and the classifier that joins a backbone and a head."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor, nn

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)


class Features(NamedTuple):
    """A backbone's output: one feature vector per image, and each stage's feature maps."""

    pooled: Tensor  # batch × width
    maps: list[Tensor]  # each stage's output, batch × channels × height × width


class Depths(NamedTuple):
    """Feature vectors from several depths of a backbone."""

    parts: list[Tensor]  # each is batch × its own width, the shallowest first
    maps: list[Tensor]  # the feature maps that were averaged; empty for a transformer's tokens


class Output(NamedTuple):
    """A classifier's output: the logits, and its backbone's `Features`."""

    logits: Tensor
    pooled: Tensor
    maps: list[Tensor]


class Backbone(nn.Module):
    """The base class of feature extractors, which map normalised images to `Features`."""

    width: int  # the length of the pooled feature vector
    pretrained = False
    licence: str | None = None  # the tag that its publisher gives the pretrained weights
    size_px = 32  # an image size that it accepts; most backbones accept any
    description: dict[str, str] | None = None  # config files to rebuild it, if a name cannot
    # The normalisation that the backbone expects, for RGB values from 0 to 1.
    mean: tuple[float, ...] = IMAGENET_MEAN
    std: tuple[float, ...] = IMAGENET_STD

    def depths(self, images: Tensor) -> Depths:
        """Return features from several depths: by default, each feature map's spatial mean."""
        return means_of_maps(self(images).maps)

    def drop_final_relu(self) -> None:
        """Remove the last ReLU where possible, since cosine heads prefer signed features."""

    def split_after(self, stages: int) -> nn.Module | None:
        """Return the first stages as a module, or None if the backbone cannot be split.

        From then on, `forward` takes either images or that module's output.
        """
        return None


def means_of_maps(maps: list[Tensor]) -> Depths:
    return Depths([one.mean((2, 3)) for one in maps], maps)


def evenly_spaced_blocks(block_count: int) -> list[int]:
    """Return the index of the last block in each quarter of a transformer."""
    return sorted({math.ceil(block_count * quarter / 4) - 1 for quarter in (1, 2, 3, 4)})


def summaries_of_tokens(states: Sequence[Tensor], prefix_tokens: int) -> Depths:
    """Return each hidden state's class token, if it has one, and the mean of its patch tokens."""
    parts = []
    for tokens in states:
        if prefix_tokens:
            parts.append(tokens[:, 0])
        parts.append(tokens[:, prefix_tokens:].mean(1))
    return Depths(parts, [])


class Classifier(nn.Module):
    """A backbone followed by a head, which maps the pooled features to logits."""

    def __init__(self, backbone: Backbone, head: nn.Module) -> None:
        super().__init__()
        self.backbone = backbone
        self.head = head

    @property
    def is_plain(self) -> bool:
        """Whether the logits are `head(pooled)`, which holds unless `forward` is overridden."""
        return type(self).forward is Classifier.forward

    def forward(self, images: Tensor) -> Output:
        features = self.backbone(images)
        return Output(self.head(features.pooled), features.pooled, features.maps)
