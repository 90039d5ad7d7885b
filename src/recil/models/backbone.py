"""What every backbone offers, and the classifier built on one."""

from typing import NamedTuple

from torch import Tensor, nn

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)


class Features(NamedTuple):
    pooled: Tensor  # batch × width
    maps: list[Tensor]  # each stage's output, batch × channels × height × width


class Output(NamedTuple):
    logits: Tensor
    pooled: Tensor
    maps: list[Tensor]


class Backbone(nn.Module):
    """Maps normalised images to `Features`."""

    width: int
    pretrained = False
    description: dict[str, str] | None = None  # the files that rebuild it, unless its name does
    # Of RGB values from 0 to 1, as the backbone expects them normalised.
    mean: tuple[float, ...] = IMAGENET_MEAN
    std: tuple[float, ...] = IMAGENET_STD

    def drop_final_relu(self) -> None:
        """Let features go negative, as cosine heads prefer. Not every backbone can."""


class Classifier(nn.Module):
    def __init__(self, backbone: Backbone, head: nn.Module) -> None:
        super().__init__()
        self.backbone = backbone
        self.head = head

    def forward(self, images: Tensor) -> Output:
        features = self.backbone(images)
        return Output(self.head(features.pooled), features.pooled, features.maps)
