"""FeCAM (Goswami et al., NeurIPS 2023): a frozen backbone, and a Mahalanobis distance per class.

It follows the authors' script for transformers, FeCAM_vit_cifar100.py, which has no Tukey transform
and so takes negative features. Each covariance is kept as a factor with no more rows than the class
has photos, which gives the same distances from a smaller model.
"""

import torch
import torch.nn.functional as F
from pydantic import PositiveFloat
from torch import Tensor, nn

from recil.learning import (
    Backbone,
    ClassFeatures,
    Classifier,
    FeatureStep,
    FrozenBackboneMethod,
    Task,
)

_LEAST_VARIANCE = 1e-12  # one photo has none, and then gets the Euclidean distance


class Mahalanobis(nn.Module):
    """The squared distance from one class, under the correlations of its shrunk covariance."""

    mean: Tensor
    scales: Tensor
    axes: Tensor

    def __init__(self, width: int, rows: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("scales", torch.ones(width))
        self.register_buffer("axes", torch.zeros(min(rows, width), width))

    def fit(self, features: Tensor, shrinkage: float) -> None:
        features = features.double()
        mean = features.mean(0)
        # The covariance is rootᵀ·root + floor·I, and Woodbury's identity gives its inverse.
        root = (features - mean) / max(1, len(features) - 1) ** 0.5
        variances = root.square().sum(0)
        floor = (shrinkage * variances.mean()).clamp(min=_LEAST_VARIANCE)
        _, deviations, axes = torch.linalg.svd(root, full_matrices=False)

        self.mean.copy_(mean)
        self.scales.copy_((1 + variances / floor).sqrt())
        self.axes.copy_(axes * (deviations / (deviations.square() + floor).sqrt())[:, None])

    def forward(self, features: Tensor) -> Tensor:
        offsets = (features - self.mean) * self.scales
        return offsets.square().sum(1) - F.linear(offsets, self.axes).square().sum(1)


class MahalanobisHead(nn.ModuleList):
    def forward(self, pooled: Tensor) -> Tensor:
        features = F.normalize(pooled)
        return -torch.stack([distance(features) for distance in self], 1)


class FeCam(FrozenBackboneMethod):
    class Settings(FrozenBackboneMethod.Settings):
        shrinkage: PositiveFloat = 1  # how many times the mean variance is added to each variance

    class Practical(FrozenBackboneMethod.Practical, Settings):
        # With 1, a class of 10 photos beside classes of 70 is hardly ever predicted.
        shrinkage: PositiveFloat = 100

    settings: Settings

    def build_network(self, backbone: Backbone) -> Classifier:
        self.head = MahalanobisHead()
        return Classifier(backbone, self.head)

    def grow_head(self, task: Task) -> None:
        for rows in self._row_counts(task):
            self.head.append(Mahalanobis(self.network.backbone.width, rows))

    def fitting(self, task: Task) -> FeatureStep:
        width = self.network.backbone.width

        def fit(new_classes: list[ClassFeatures]) -> None:
            distances = list(self.head)[task.old_classes :]
            for distance, (_, pooled) in zip(distances, new_classes, strict=True):
                assert isinstance(distance, Mahalanobis)
                one_row_per_view = F.normalize(pooled.reshape(-1, width))
                distance.fit(one_row_per_view, self.settings.shrinkage)

        def flops() -> int:  # of the singular value decompositions
            return sum(6 * rows * width * min(rows, width) for rows in self._row_counts(task))

        backbone = self.at_all_angles(self.network.backbone)
        return FeatureStep("class covariances", lambda: backbone, fit, flops)

    def _row_counts(self, task: Task) -> list[int]:
        return [photos * (1 + self.settings.rotations) for photos in task.new_image_counts]
