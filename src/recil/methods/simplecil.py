"""SimpleCIL (Zhou et al. 2023): a frozen backbone, and cosine similarity to the class means."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import nn

from recil.learning import (
    Backbone,
    ClassFeatures,
    Classifier,
    Data,
    FeatureStep,
    FrozenBackboneMethod,
    NearestMeanHead,
    Plan,
    Revision,
    Task,
)


class SimpleCil(FrozenBackboneMethod):
    Practical = FrozenBackboneMethod.Practical
    state_names = ("head", "lengths")

    def build_network(self, backbone: Backbone) -> Classifier:
        self.head = NearestMeanHead(backbone.width, classes=0)
        # The length of each class's summed features, so that images can be added. 0 is unknown.
        self.lengths = nn.ParameterList()
        return Classifier(backbone, self.head)

    def grow_head(self, task: Task) -> None:
        self.head.means.data = F.pad(self.head.means, (0, 0, 0, task.new_classes))
        self.lengths.extend(nn.Parameter(torch.zeros(()), False) for _ in task.new_labels)

    def fitting(self, task: Task) -> FeatureStep:
        return self.adding(task.new_labels, Data.NEW)

    def can_revise(self, revision: Revision) -> bool:
        return not revision.removed and all(self.lengths[label] for label in revision.added)

    def revising(self, task: Task, revision: Revision) -> Plan:
        return [self.adding(list(revision.added), Data.ADDED)] if revision.added else []

    def adding(self, labels: Sequence[int], data: Data) -> FeatureStep:
        def add(classes: list[ClassFeatures]) -> None:
            for label, (_, pooled) in zip(labels, classes, strict=True):
                of_all_views = pooled.reshape(-1, self.head.means.shape[1]).sum(0)
                summed = self.lengths[label] * self.head.means[label] + of_all_views
                self.head.means[label] = F.normalize(summed, dim=0)
                self.lengths[label].copy_(summed.norm())

        backbone = self.at_all_angles(self.network.backbone)
        return FeatureStep("class means", lambda: backbone, add, data=data)
