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

    def build_network(self, backbone: Backbone) -> Classifier:
        self.head = NearestMeanHead(backbone.width, classes=0)
        # The length of each class's summed features, needed to add images. 0 means not known.
        self.lengths = nn.ParameterList()
        return Classifier(backbone, self.head)

    def grow_head(self, task: Task) -> None:
        self.head.means.data = F.pad(self.head.means, (0, 0, 0, task.new_classes))
        for _ in task.new_labels:
            self.lengths.append(nn.Parameter(torch.zeros(()), requires_grad=False))

    def fitting(self, task: Task) -> FeatureStep:
        return self._averaging_step(task.new_labels, Data.NEW)

    def can_revise(self, revision: Revision) -> bool:
        knows_lengths = all(self.lengths[label] != 0 for label in revision.added)
        return knows_lengths and not revision.removed

    def revising(self, task: Task, revision: Revision) -> Plan:
        if not revision.added:
            return []
        return [self._averaging_step(list(revision.added), Data.ADDED)]

    def _averaging_step(self, labels: Sequence[int], data: Data) -> FeatureStep:
        """Return a step that adds the features of `data` to the means of the classes `labels`."""

        def add_to_means(classes: list[ClassFeatures]) -> None:
            means = self.head.means
            for label, (_, pooled) in zip(labels, classes, strict=True):
                one_row_per_view = pooled.reshape(-1, means.shape[1])
                earlier_sum = self.lengths[label] * means[label]
                new_sum = earlier_sum + one_row_per_view.sum(0)
                means[label] = F.normalize(new_sum, dim=0)
                self.lengths[label].copy_(new_sum.norm())

        backbone = self.at_all_angles(self.network.backbone)
        return FeatureStep("class means", lambda: backbone, add_to_means, data=data)
