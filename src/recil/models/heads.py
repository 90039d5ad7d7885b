"""Classification heads that can grow by new classes."""

import math
from collections.abc import Sequence
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from recil.models.int8_layer import Int8Layer


def linear_head(width: int, classes: int, grown_from: nn.Module | None = None) -> nn.Linear:
    """Return a new linear head, with random weights and biases of zero.

    Args:
        width: The length of the feature vectors that it takes.
        classes: The number of logits that it gives.
        grown_from: The previous head. If that is a linear layer, its weights and biases are copied
            into the first rows and columns.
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
    similarity to the feature, averaged with softmax weights, times one learned scale. It maps
    features (batch × width) to logits (batch × classes), and starts without classes.

    Args:
        width: The length of a feature vector.
        proxies_per_class: The number of weight vectors of each class.

    Attributes:
        proxies: One parameter per call of `add_classes`, (classes · proxies_per_class) × width, so
            that the old classes' proxies can be left out of training.
        scale: The scalar parameter that multiplies the logits. It starts at 1.
    """

    def __init__(self, width: int, proxies_per_class: int) -> None:
        super().__init__()
        self.width = width
        self.proxies_per_class = proxies_per_class
        self.proxies = nn.ParameterList()
        self.scale = nn.Parameter(torch.ones(()))

    def add_classes(self, count: int) -> None:
        """Append random proxies for `count` new classes."""
        bound = 1 / math.sqrt(self.width)
        proxies = torch.empty(count * self.proxies_per_class, self.width).uniform_(-bound, bound)
        self.proxies.append(nn.Parameter(proxies))

    def similarities(self, pooled: Tensor) -> Tensor:
        """Return the cosine similarity of `pooled` to each proxy, as batch × classes × proxies."""
        features = F.normalize(pooled)
        proxies = F.normalize(torch.cat(list(self.proxies)))
        cosines = F.linear(features, proxies)
        return cosines.reshape(pooled.shape[0], -1, self.proxies_per_class)

    def forward(self, pooled: Tensor) -> Tensor:
        with torch.autocast(pooled.device.type, enabled=False):  # bf16 cannot rank close cosines
            similarities = self.similarities(pooled.float())
        return self.scale * (similarities.softmax(2) * similarities).sum(2)


class DistanceProxyHead(ProxyHead):
    """POD-AANet's `ProxyHead`, whose similarity is minus the squared distance of unit vectors.

    It takes the same arguments.
    """

    def similarities(self, pooled: Tensor) -> Tensor:
        """Return the similarity to each proxy, from −4 to 0, as batch × classes × proxies."""
        return 2 * super().similarities(pooled) - 2


class NearestMeanHead(nn.Module):
    """A nearest-class-mean head, whose logits are cosine similarities to the class means.

    Args:
        width: The length of a feature vector.
        classes: The number of classes.

    Attributes:
        means: The class means as unit vectors, classes × width. They start as zeros, and are not
            trained by gradients.
    """

    def __init__(self, width: int, classes: int) -> None:
        super().__init__()
        self.means = nn.Parameter(torch.zeros(classes, width), requires_grad=False)

    def fit(self, pooled_by_class: Sequence[Tensor]) -> Self:
        """Set all means, from one tensor of features (images × width) per class, and return self.

        Each feature vector is normalised before it is averaged.
        """
        means = torch.stack([F.normalize(pooled).mean(0) for pooled in pooled_by_class])
        self.means.data = F.normalize(means)
        return self

    def forward(self, pooled: Tensor) -> Tensor:
        return F.linear(F.normalize(pooled), self.means)


class RandomFeatureHead(nn.Module):
    """RanPAC's head: a fixed random layer, a ReLU, and a linear layer fitted in closed form.

    It starts without classes.

    Args:
        width: The length of the backbone's feature vectors.
        random_features: The number of outputs of the random layer.

    Attributes:
        projection: The random layer's weights, random_features × width.
        weight: The linear layer's weights, classes × random_features, which the method sets.
    """

    def __init__(self, width: int, random_features: int) -> None:
        super().__init__()
        self.projection = nn.Parameter(torch.randn(random_features, width), requires_grad=False)
        self.weight = nn.Parameter(torch.zeros(0, random_features), requires_grad=False)
        self.in_int8: Int8Layer | None = None  # replaces the projection in an int8 model

    def add_classes(self, count: int) -> None:
        """Append weights of zero for `count` new classes."""
        self.weight.data = F.pad(self.weight, (0, 0, 0, count))

    def random_features(self, pooled: Tensor) -> Tensor:
        """Map features (batch × width) to the linear layer's input (batch × random_features)."""
        if self.in_int8 is not None:
            return self.in_int8(pooled).relu()
        return F.linear(pooled, self.projection).relu()

    def forward(self, pooled: Tensor) -> Tensor:
        return F.linear(self.random_features(pooled), self.weight)
