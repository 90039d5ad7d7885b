"""Classification heads that can grow by new classes."""

import math
from collections.abc import Sequence
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from recil.models.int8_layer import Int8Layer


def linear_head(width: int, classes: int, grown_from: nn.Module | None = None) -> nn.Linear:
    """Return a new linear head.

    If `grown_from` is a linear layer, its weights are copied into the first rows and columns.
    """
    head = nn.Linear(width, classes)
    nn.init.kaiming_uniform_(head.weight, nonlinearity="linear")
    nn.init.zeros_(head.bias)
    if isinstance(grown_from, nn.Linear):
        old_classes, old_width = grown_from.weight.shape
        with torch.no_grad():
            head.weight[:old_classes, :old_width] = grown_from.weight
            head.bias[:old_classes] = grown_from.bias
    return head


class ProxyHead(nn.Module):
    """PODNet's local similarity classifier (Douillard et al. 2020, section 3.2).

    Each class has several weight vectors, called proxies. The class's score is their cosine
    similarity to the feature, averaged with softmax weights, times one learned scale.
    """

    def __init__(self, width: int, proxies_per_class: int) -> None:
        super().__init__()
        self.width = width
        self.proxies_per_class = proxies_per_class
        # One entry per task, so that the old classes' proxies can be left out of training.
        self.proxies = nn.ParameterList()
        self.scale = nn.Parameter(torch.ones(()))

    def add_classes(self, count: int) -> None:
        bound = 1 / math.sqrt(self.width)
        proxies = torch.empty(count * self.proxies_per_class, self.width).uniform_(-bound, bound)
        self.proxies.append(nn.Parameter(proxies))

    def similarities(self, pooled: Tensor) -> Tensor:
        """Return the cosine similarity to each proxy, as batch × classes × proxies."""
        cosines = F.linear(F.normalize(pooled), F.normalize(torch.cat(list(self.proxies))))
        return cosines.reshape(pooled.shape[0], -1, self.proxies_per_class)

    def forward(self, pooled: Tensor) -> Tensor:
        with torch.autocast(pooled.device.type, enabled=False):  # bf16 cannot rank close cosines
            similarities = self.similarities(pooled.float())
        return self.scale * (similarities.softmax(2) * similarities).sum(2)


class DistanceProxyHead(ProxyHead):
    """POD-AANet's `ProxyHead`, whose similarity is minus the squared distance of unit vectors."""

    def similarities(self, pooled: Tensor) -> Tensor:
        return 2 * super().similarities(pooled) - 2


class NearestMeanHead(nn.Module):
    """A nearest-class-mean head, whose logits are cosine similarities to the class means."""

    def __init__(self, width: int, classes: int) -> None:
        super().__init__()
        self.means = nn.Parameter(torch.zeros(classes, width), requires_grad=False)

    def fit(self, pooled_by_class: Sequence[Tensor]) -> Self:
        """Set each class's mean from its normalised features."""
        means = torch.stack([F.normalize(pooled).mean(0) for pooled in pooled_by_class])
        self.means.data = F.normalize(means)
        return self

    def forward(self, pooled: Tensor) -> Tensor:
        return F.linear(F.normalize(pooled), self.means)


class RandomFeatureHead(nn.Module):
    """RanPAC's head: a fixed random layer, a ReLU, and a linear layer fitted in closed form."""

    def __init__(self, width: int, random_features: int) -> None:
        super().__init__()
        self.projection = nn.Parameter(torch.randn(random_features, width), requires_grad=False)
        self.weight = nn.Parameter(torch.zeros(0, random_features), requires_grad=False)
        self.in_int8: Int8Layer | None = None  # replaces the projection in an int8 model

    def add_classes(self, count: int) -> None:
        self.weight.data = F.pad(self.weight, (0, 0, 0, count))

    def random_features(self, pooled: Tensor) -> Tensor:
        return (self.in_int8(pooled) if self.in_int8 else F.linear(pooled, self.projection)).relu()

    def forward(self, pooled: Tensor) -> Tensor:
        return F.linear(self.random_features(pooled), self.weight)
