"""Layer LDA: linear discriminant analysis on a frozen backbone's features from several depths.

It combines streaming LDA (Hayes and Kanan, CVPR Workshops 2020) with LayUP's finding (Ahrens et
al., TMLR 2024) that earlier layers keep what the last one discards.
"""

import torch
from pydantic import Field
from torch import nn

from recil.learning import (
    AllDepths,
    Backbone,
    ClassFeatures,
    Classifier,
    Discriminant,
    FeatureStep,
    FrozenBackboneMethod,
    Task,
    Zoomed,
    linear_head,
)

_CLOSEST_VIEW = 0.5  # zoomed crops approach this share of the image's side length


class LayerLda(FrozenBackboneMethod):
    class Settings(FrozenBackboneMethod.Settings):
        shrinkage: float = Field(default=0.1, ge=1e-4, le=1)  # of the covariance, towards identity
        zooms: int = Field(default=0, ge=0, le=8)  # extra centre crops of each training photo

    class Practical(FrozenBackboneMethod.Practical, Settings):
        pass

    settings: Settings
    state_names = ("head", "discriminant", "learned")

    def build_network(self, backbone: Backbone) -> Classifier:
        features = AllDepths(backbone)
        self.discriminant = Discriminant(features.part_widths)
        # Each learned photo's features, by class, so that it can be removed after its file is gone.
        self.learned = nn.ParameterList()
        return Classifier(features, nn.Identity())

    def grow_head(self, task: Task) -> None:
        width, views = self.discriminant.width, 1 + self.settings.zooms
        self.network.head = self.head = linear_head(width, task.classes)
        self.discriminant.add_classes(task.new_classes)
        for photos in task.new_image_counts:
            self.learned.append(nn.Parameter(torch.zeros(photos, views, width), False))

    def fitting(self, task: Task) -> FeatureStep:
        views = 1 + self.settings.zooms

        def backbone() -> Backbone:
            shares = [1 - (1 - _CLOSEST_VIEW) * view / views for view in range(1, views)]
            return Zoomed(self.network.backbone, shares) if shares else self.network.backbone

        def fit(new_classes: list[ClassFeatures]) -> None:
            for label, (_, pooled) in zip(task.new_labels, new_classes, strict=True):
                self.learned[label].copy_(pooled.unflatten(1, (views, -1)))
                self.discriminant.add(label, self.learned[label].flatten(0, 1))
            weight, bias = self.discriminant.solve(self.settings.shrinkage, views)
            self.head.weight.copy_(weight)
            self.head.bias.copy_(bias)

        return FeatureStep(
            "discriminant analysis",
            backbone,
            fit,
            lambda: self.discriminant.flops(views * sum(task.new_image_counts)),
            working_bytes=self.discriminant.working_bytes,
        )
