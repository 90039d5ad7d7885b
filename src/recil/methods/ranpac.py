"""RanPAC (McDonnell et al., NeurIPS 2023): a frozen backbone, random features, ridge regression.

The original chooses the regularisation strength on the current task's images, which says nothing in
a task with one class. Here it is chosen on all tasks so far.
"""

from collections.abc import Mapping

import torch
from pydantic import PositiveFloat, PositiveInt

from recil.learning import (
    Backbone,
    ClassFeatures,
    Classifier,
    Data,
    FeatureStep,
    FrozenBackboneMethod,
    Plan,
    RandomFeatureHead,
    Revision,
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
        added = dict(zip(task.new_labels, task.new_image_counts, strict=True))
        return self.regressing(added, sum(task.image_counts), task.classes, Data.NEW)

    def can_revise(self, revision: Revision) -> bool:
        return not revision.removed

    def revising(self, task: Task, revision: Revision) -> Plan:
        images = sum(task.image_counts[: task.old_classes])
        step = self.regressing(revision.added, images, task.old_classes, Data.ADDED)
        return [step] if revision.added else []

    def regressing(
        self, added: Mapping[int, int], images: int, classes: int, data: Data
    ) -> FeatureStep:
        """Return a step that adds images, counted by label in `added`, to make `images` in all."""
        new_images = sum(added.values())

        def fit(by_class: list[ClassFeatures]) -> None:
            features = self.head.random_features(torch.cat([pooled for _, pooled in by_class]))
            labels = torch.tensor(list(added)).repeat_interleave(torch.tensor([*added.values()]))
            self.regression.make_room(images, classes)
            self.regression.add(features, labels.to(features.device), images - new_images)
            weights, _ = self.regression.solve(images, self.settings.ridge, self.settings.balanced)
            self.head.weight.copy_(weights)

        def flops() -> int:
            projecting = 2 * new_images * self.head.projection.numel()
            return projecting + self.regression.flops(images - new_images, new_images)

        def working_bytes() -> int:
            return self.regression.working_bytes(images - new_images, new_images)

        backbone = self.network.backbone
        return FeatureStep("ridge regression", lambda: backbone, fit, flops, data, working_bytes)
