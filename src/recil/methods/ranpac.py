"""RanPAC (McDonnell et al., NeurIPS 2023): a frozen backbone, random features, ridge regression.

The original chooses the regularisation strength on the current task's images, which says nothing in
a task with one class. Here it is chosen on all tasks so far.
"""

from collections.abc import Mapping, Sequence

import torch
from pydantic import Field, PositiveFloat
from torch import Tensor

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
        recursive: bool = False  # solve for only a task's new photos, and rarely choose `ridge`

    class Practical(FrozenBackboneMethod.Practical, Settings):
        balanced: bool = True
        recursive: bool = True

    settings: Settings

    def build_network(self, backbone: Backbone) -> Classifier:
        width = self.settings.random_features
        self.head = RandomFeatureHead(backbone.width, width)
        self.regression: Ridge | RecursiveRidge
        if self.settings.recursive:
            self.regression = RecursiveRidge(backbone.width, width)
        else:
            self.regression = Ridge(width)
        return Classifier(backbone, self.head)

    def grow_head(self, task: Task) -> None:
        self.head.add_classes(task.new_classes)
        self.regression.make_room(self._views * sum(task.image_counts), task.classes)

    def fitting(self, task: Task) -> FeatureStep:
        added = dict(zip(task.new_labels, task.new_image_counts, strict=True))
        return self._regression_step(added, task.image_counts, Data.NEW)

    def can_revise(self, revision: Revision) -> bool:
        return not revision.removed

    def revising(self, task: Task, revision: Revision) -> Plan:
        if not revision.added:
            return []
        old_image_counts = task.image_counts[: task.old_classes]
        return [self._regression_step(revision.added, old_image_counts, Data.ADDED)]

    @property
    def _views(self) -> int:
        """The number of views of each image. Each is a row of the regression."""
        return 1 + self.settings.rotations

    def _regression_step(
        self, added: Mapping[int, int], image_counts: Sequence[int], data: Data
    ) -> FeatureStep:
        """Return a step that adds images to the regression, and solves it.

        `added` counts them by label, and `image_counts` is what each class has afterwards.
        """
        rows = self._views * sum(image_counts)
        new_rows = self._views * sum(added.values())
        earlier_rows = rows - new_rows
        backbone = self.network.backbone

        def fit(classes: list[ClassFeatures]) -> None:
            pooled = torch.cat([images.pooled for images in classes]).view(new_rows, backbone.width)
            rows_by_class = self._views * torch.tensor(list(added.values()))
            labels = torch.tensor(list(added)).repeat_interleave(rows_by_class).to(pooled.device)
            self.regression.make_room(rows, len(image_counts))
            self.head.weight.copy_(self._add_and_solve(pooled, labels, earlier_rows))

        def flops() -> int:
            regression_flops = self.regression.flops(earlier_rows, new_rows)
            if self.settings.recursive:  # its count includes the projection
                return regression_flops
            return regression_flops + 2 * new_rows * self.head.projection.numel()

        backbone_of_all_views = self.at_all_angles(backbone)
        return FeatureStep(
            "ridge regression",
            lambda: backbone_of_all_views,
            fit,
            flops=flops,
            data=data,
            working_bytes=lambda: self.regression.working_bytes(earlier_rows, new_rows),
        )

    def _add_and_solve(self, pooled: Tensor, labels: Tensor, earlier_rows: int) -> Tensor:
        """Add the backbone's features to the regression, and return the head's new weights."""
        settings = self.settings
        regression = self.regression
        if isinstance(regression, RecursiveRidge):
            regression.add(pooled, labels, earlier_rows, self.head.random_features, settings.ridge)
            return regression.head_weights(settings.balanced)

        regression.add(self.head.random_features(pooled), labels, earlier_rows)
        weights, _ = regression.solve(earlier_rows + len(pooled), settings.ridge, settings.balanced)
        return weights
