"""RanPAC (McDonnell et al., NeurIPS 2023): a frozen backbone, random features, ridge regression.

The original chooses the regularisation strength on the current task's images, which says nothing in
a task with one class. Here it is chosen on all tasks so far.
"""

import torch
from pydantic import PositiveFloat, PositiveInt

from recil.learning import (
    Backbone,
    ClassFeatures,
    Classifier,
    FeatureStep,
    FrozenBackboneMethod,
    RandomFeatureHead,
    Ridge,
    Task,
)


class RanPac(FrozenBackboneMethod):
    class Settings(FrozenBackboneMethod.Settings):  # PILOT, models/ranpac.py
        random_features: PositiveInt = 10_000
        ridge: PositiveFloat | None = None  # regularisation strength; if None, chosen at each task
        balanced: bool = False  # rescale scores so that classes with few photos are predicted too

    class Practical(FrozenBackboneMethod.Practical, Settings):
        balanced: bool = True

    settings: Settings
    state_names = ("head", "regression")

    def build_network(self, backbone: Backbone) -> Classifier:
        self.head = RandomFeatureHead(backbone.width, self.settings.random_features)
        self.regression = Ridge(self.settings.random_features)
        return Classifier(backbone, self.head)

    def grow_head(self, task: Task) -> None:
        self.head.add_classes(task.new_classes)
        self.regression.make_room(sum(task.image_counts), task.classes)

    def fitting(self, task: Task) -> FeatureStep:
        images, new_images = sum(task.image_counts), sum(task.new_image_counts)

        def fit(new_classes: list[ClassFeatures]) -> None:
            features = self.head.random_features(torch.cat([pooled for _, pooled in new_classes]))
            counts = torch.tensor(task.new_image_counts)
            labels = torch.tensor(task.new_labels).repeat_interleave(counts)
            self.regression.add(features, labels, earlier_rows=images - new_images)
            weights, _ = self.regression.solve(images, self.settings.ridge, self.settings.balanced)
            self.head.weight.copy_(weights)

        def flops() -> int:
            projecting = 2 * new_images * self.head.projection.numel()
            return projecting + self.regression.flops(images - new_images, new_images)

        def working_bytes() -> int:
            return self.regression.working_bytes(images - new_images, new_images)

        name, backbone = "ridge regression", self.network.backbone
        return FeatureStep(name, lambda: backbone, fit, flops, working_bytes=working_bytes)
