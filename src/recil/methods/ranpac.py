"""RanPAC (McDonnell et al., NeurIPS 2023): a frozen backbone, random features, ridge regression.

The original chooses the regularisation strength on the current task's images, which says nothing in
a task with one class. Here it is chosen on all tasks so far.
"""

from collections.abc import Mapping

import torch
from pydantic import Field, PositiveFloat

from recil.learning import (
    Backbone,
    ClassFeatures,
    Classifier,
    Data,
    FeatureStep,
    FrozenBackboneMethod,
    Plan,
    RandomFeatureHead,
    RecursiveRidge,
    Revision,
    Ridge,
    Task,
)


class RanPac(FrozenBackboneMethod):
    class Settings(FrozenBackboneMethod.Settings):  # PILOT, models/ranpac.py
        random_features: int = Field(default=10_000, ge=1, le=200_000)
        ridge: PositiveFloat | None = None  # regularisation strength; if None, chosen at each task
        balanced: bool = False  # rescale scores so that classes with few photos are predicted too
        recursive: bool = False  # solve for a task's new photos alone, and choose `ridge` seldom

    class Practical(FrozenBackboneMethod.Practical, Settings):
        balanced: bool = True
        recursive: bool = True

    settings: Settings
    state_names = ("head", "regression")

    def build_network(self, backbone: Backbone) -> Classifier:
        self.head = RandomFeatureHead(backbone.width, self.settings.random_features)
        width, is_recursive = self.settings.random_features, self.settings.recursive
        self.regression = RecursiveRidge(backbone.width, width) if is_recursive else Ridge(width)
        return Classifier(backbone, self.head)

    def grow_head(self, task: Task) -> None:
        self.head.add_classes(task.new_classes)
        self.regression.make_room(
            sum(task.image_counts) * (1 + self.settings.rotations), task.classes
        )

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
        settings, regression, features_of = (
            self.settings,
            self.regression,
            self.head.random_features,
        )
        views = 1 + settings.rotations
        rows, new_rows = views * images, views * sum(added.values())
        earlier, backbone = rows - new_rows, self.network.backbone

        def fit(by_class: list[ClassFeatures]) -> None:
            pooled = torch.cat([pooled for _, pooled in by_class]).view(new_rows, backbone.width)
            counts = views * torch.tensor([*added.values()])
            labels = torch.tensor(list(added)).repeat_interleave(counts).to(pooled.device)
            regression.make_room(rows, classes)
            if isinstance(regression, RecursiveRidge):
                regression.add(pooled, labels, earlier, features_of, settings.ridge)
                weights = regression.head_weights(settings.balanced)
            else:
                regression.add(features_of(pooled), labels, earlier)
                weights, _ = regression.solve(rows, settings.ridge, settings.balanced)
            self.head.weight.copy_(weights)

        def flops() -> int:
            projecting = 0 if settings.recursive else 2 * new_rows * self.head.projection.numel()
            return projecting + regression.flops(earlier, new_rows)

        def working_bytes() -> int:
            return regression.working_bytes(earlier, new_rows)

        turning = self.at_all_angles(backbone)
        return FeatureStep("ridge regression", lambda: turning, fit, flops, data, working_bytes)
