"""Users' methods, written against the release of format 1. They must never need a change."""

from copy import deepcopy

import torch.nn.functional as F

from recil.learning import (
    Data,
    FeatureStep,
    Frozen,
    Group,
    Lifetime,
    Method,
    MethodSettings,
    Objective,
    Phase,
    Schedule,
    Step,
)
from recil.learning.losses import distillation
from recil.models.backbone import Classifier
from recil.models.heads import NearestMeanHead, linear_head


class Anchored(Method):
    class Settings(MethodSettings):
        schedule: Schedule = Schedule(epochs=100, milestones=(60,), weight_decay=1e-4)
        weight: float = 1.0

    def grow(self, task):
        self.teacher = deepcopy(self.network)
        network = self.network
        network.head = linear_head(network.backbone.width, task.classes, network.head)

    def plan(self, task):
        objective = self.cross_entropy if task.is_joint else self.anchored
        return [
            Phase("training", self.settings.schedule, objective, Data.NEW_AND_EXEMPLARS),
            Step("no biases", lambda: self.network.head.bias.zero_()),
            self.herding(task),
        ]

    def anchored(self, task):
        plain = self.cross_entropy(task)

        def loss(batch):
            images, _, frozen = batch
            logits = self.network(images).logits[:, : task.old_classes]
            kept = distillation(logits, frozen["old"][0], temperature=2)
            return plain.loss(batch) + self.settings.weight * kept

        old = Frozen(self.teacher, lambda output: [output.logits], Lifetime.TASK)
        groups = [
            Group(list(self.network.backbone.parameters()), 0.5),
            Group(list(self.network.head.parameters()), lr_factor=1, decay_factor=0),
        ]
        return Objective(self.network, loss, {"old": old}, groups, (), 5.0)


class Means(Method):
    keeps_exemplars = False
    trains_backbone = False
    state_names = ("head",)

    def build(self, backbone):
        self.head = NearestMeanHead(backbone.width, 0)
        return Classifier(backbone, self.head)

    def grow(self, task):
        self.head.means.data = F.pad(self.head.means, (0, 0, 0, task.new_classes))

    def plan(self, task):
        def set_means(classes):
            for label, (_, pooled) in zip(task.new_labels, classes, strict=True):
                self.head.means[label] = F.normalize(pooled.mean(0), dim=0)

        return [FeatureStep("means", lambda: self.network.backbone, set_means)]
