"""Classification heads that gain classes."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def linear_head(width: int, classes: int, grown_from: nn.Module | None = None) -> nn.Linear:
    """A new linear head. The weights of `grown_from` fill its first rows and columns."""
    head = nn.Linear(width, classes)
    nn.init.kaiming_uniform_(head.weight, nonlinearity="linear")
    nn.init.zeros_(head.bias)
    if grown_from is not None:
        old_classes, old_width = grown_from.get_parameter("weight").shape
        with torch.no_grad():
            head.weight[:old_classes, :old_width] = grown_from.get_parameter("weight")
            head.bias[:old_classes] = grown_from.get_parameter("bias")
    return head


class ProxyHead(nn.Module):
    """PODNet's local similarity classifier (Douillard et al. 2020, section 3.2).

    A class has several proxies. Its score is their cosine similarity to the feature, averaged
    with softmax weights, times one learned scale.
    """

    def __init__(self, width: int, proxies_per_class: int) -> None:
        super().__init__()
        self.width = width
        self.proxies_per_class = proxies_per_class
        # One entry a task, so that the old ones can be left out of training.
        self.proxies = nn.ParameterList()
        self.scale = nn.Parameter(torch.ones(()))

    def add_classes(self, count: int) -> None:
        bound = 1 / math.sqrt(self.width)
        proxies = torch.empty(count * self.proxies_per_class, self.width).uniform_(-bound, bound)
        self.proxies.append(nn.Parameter(proxies))

    def similarities(self, pooled: Tensor) -> Tensor:
        """To each proxy of each class: batch × classes × proxies."""
        cosines = F.linear(F.normalize(pooled), F.normalize(torch.cat(list(self.proxies))))
        return cosines.reshape(pooled.shape[0], -1, self.proxies_per_class)

    def forward(self, pooled: Tensor) -> Tensor:
        similarities = self.similarities(pooled)
        return self.scale * (similarities.softmax(2) * similarities).sum(2)
