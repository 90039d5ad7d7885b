"""SimpleCIL (Zhou et al. 2023): a frozen backbone, and cosine similarity to the class means."""

import torch.nn.functional as F

from recil.learning import (
    Backbone,
    ClassFeatures,
    Classifier,
    FeatureStep,
    FrozenBackboneMethod,
    NearestMeanHead,
    Task,
)


class SimpleCil(FrozenBackboneMethod):
    Practical = FrozenBackboneMethod.Practical
    state_names = ("head",)

    def build_network(self, backbone: Backbone) -> Classifier:
        self.head = NearestMeanHead(backbone.width, classes=0)
        return Classifier(backbone, self.head)

    def grow_head(self, task: Task) -> None:
        self.head.means.data = F.pad(self.head.means, (0, 0, 0, task.new_classes))

    def fitting(self, task: Task) -> FeatureStep:
        def set_means(new_classes: list[ClassFeatures]) -> None:
            for label, (_, pooled) in zip(task.new_labels, new_classes, strict=True):
                self.head.means[label] = F.normalize(pooled.mean(0), dim=0)

        return FeatureStep("class means", lambda: self.network.backbone, set_means)
