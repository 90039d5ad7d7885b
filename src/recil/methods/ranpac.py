"""RanPAC (McDonnell et al., NeurIPS 2023): a frozen backbone, random features, and a ridge solve.

The original picks the ridge strength on the current task's images, where a one-class task has
nothing to tell apart. Here all tasks so far decide. Its tuning of adapters is left out.
"""

import torch
from pydantic import PositiveFloat, PositiveInt

from recil.learning import ClassFeatures, FeatureStep, Method, MethodSettings, Plan, Task
from recil.learning.ridge import Ridge
from recil.models.backbone import Backbone, Classifier
from recil.models.heads import RandomFeatureHead


class RanPac(Method):
    class Settings(MethodSettings):  # PILOT, models/ranpac.py
        random_features: PositiveInt = 10_000
        ridge: PositiveFloat | None = None  # chosen anew at each task, unless given

    settings: Settings
    keeps_exemplars = False
    trains_backbone = False
    state_names = ("head", "regression")

    def build(self, backbone: Backbone) -> Classifier:
        self.head = RandomFeatureHead(backbone.width, self.settings.random_features)
        self.regression = Ridge(self.settings.random_features)
        return Classifier(backbone, self.head)

    def grow(self, task: Task) -> None:
        self.head.add_classes(task.new_classes)
        self.regression.make_room(sum(task.image_counts), task.classes)

    def plan(self, task: Task) -> Plan:
        images, new_images = sum(task.image_counts), sum(task.new_image_counts)

        def fit(new_classes: list[ClassFeatures]) -> None:
            features = self.head.random_features(torch.cat([pooled for _, pooled in new_classes]))
            counts = torch.tensor(task.new_image_counts)
            labels = torch.tensor(task.new_labels).repeat_interleave(counts)
            self.regression.add(features, labels, earlier_rows=images - new_images)
            weights, _ = self.regression.solve(images, self.settings.ridge)
            self.head.weight.copy_(weights)

        def flops() -> int:
            projecting = 2 * new_images * self.head.projection.numel()
            return projecting + self.regression.flops(images - new_images, new_images)

        def working_bytes() -> int:
            return self.regression.working_bytes(images - new_images, new_images)

        name, backbone = "ridge regression", self.network.backbone
        return [FeatureStep(name, lambda: backbone, fit, flops, working_bytes=working_bytes)]
