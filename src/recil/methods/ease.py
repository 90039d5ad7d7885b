"""EASE (Zhou et al., CVPR 2024): a frozen transformer, with a set of adapters for each task.

Each set spans a subspace, in which every class has a prototype. An old class has no photos to show
to newer adapters, so its prototypes there are mixed from those of the newer classes it resembles.
"""

from functools import partial
from itertools import combinations

import torch
import torch.nn.functional as F
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor, nn

from recil.learning import (
    Adapter,
    Backbone,
    Batch,
    ClassFeatures,
    Classifier,
    Features,
    FeatureStep,
    Group,
    Method,
    MethodSettings,
    NewClassesOnly,
    Objective,
    Phase,
    Plan,
    ProxyHead,
    Schedule,
    Task,
    Transformer,
    all_of,
    shortened,
)

_TRAINING = Schedule(epochs=20, lr=0.025)


class Subspaces(Backbone):
    """A transformer that runs once with each task's adapters. The features are concatenated."""

    def __init__(self, transformer: Transformer) -> None:
        super().__init__()
        self.transformer = transformer
        self.adapters_by_task = nn.ModuleList()
        self.width = 0
        self.mean = transformer.mean
        self.std = transformer.std

    def add_adapters(self, bottleneck_width: int) -> None:
        adapters = [Adapter(block.width, bottleneck_width) for block in self.transformer.blocks]
        self.adapters_by_task.append(nn.ModuleList(adapters))
        self.width += self.transformer.width

    def adapted(self, images: Tensor, adapters: nn.Module) -> Features:
        pairs = zip(self.transformer.blocks, adapters.children(), strict=True)
        with all_of([block.beside_mlp(adapter) for block, adapter in pairs]):
            return self.transformer(images)

    def forward(self, images: Tensor) -> Features:
        outputs = [self.adapted(images, adapters) for adapters in self.adapters_by_task]
        return Features(torch.cat([features.pooled for features in outputs], 1), outputs[0].maps)


class PrototypeHead(nn.Module):
    """A class's logit is a weighted sum of the cosines to its prototype in each subspace."""

    prototypes: Tensor  # classes × subspaces × width
    weights: Tensor  # classes × subspaces

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("prototypes", torch.zeros(0, 0, width))
        self.register_buffer("weights", torch.zeros(0, 0))

    def forward(self, pooled: Tensor) -> Tensor:
        _, subspaces, width = self.prototypes.shape
        features = F.normalize(pooled.reshape(-1, subspaces, width), dim=2)
        rows = F.normalize(self.prototypes, dim=2) * self.weights[:, :, None]
        return F.linear(features.flatten(1), rows.flatten(1))


class Ease(Method):
    class Settings(MethodSettings):  # the authors' exps/ease.json
        training: Schedule = _TRAINING
        bottleneck_width: PositiveInt = 64
        others_weight: NonNegativeFloat = 0.1  # of all other tasks' subspaces together

    class Practical(Settings):
        training: Schedule = shortened(_TRAINING)

    settings: Settings
    keeps_exemplars = False
    transient = ("proxy_head",)

    def build(self, backbone: Backbone) -> Classifier:
        self.subspaces = Subspaces(Transformer(backbone))
        self.head = PrototypeHead(backbone.width)
        self.first_labels: list[int] = []  # of each task
        return Classifier(self.subspaces, self.head)

    def grow(self, task: Task) -> None:
        self.subspaces.add_adapters(self.settings.bottleneck_width)
        self.proxy_head = ProxyHead(self.subspaces.transformer.width, proxies_per_class=1)
        self.proxy_head.add_classes(task.classes)

        head = self.head
        others_weight = self.settings.others_weight / max(1, len(self.first_labels))
        self.first_labels.append(task.old_classes)
        head.prototypes = F.pad(head.prototypes, (0, 0, 0, 1, 0, task.new_classes))
        head.weights = torch.full(head.prototypes.shape[:2], others_weight)
        for subspace, labels in enumerate(self._labels_by_task()):
            head.weights[labels, subspace] = 1

    def plan(self, task: Task) -> Plan:
        return [
            Phase("training", self.settings.training, self.objective),
            FeatureStep("prototypes", lambda: self.subspaces, partial(self.set_prototypes, task)),
        ]

    def objective(self, task: Task) -> Objective:
        adapters = self.subspaces.adapters_by_task[-1]
        new_only = NewClassesOnly(task)

        def loss(batch: Batch) -> Tensor:
            logits = self.proxy_head(self.subspaces.adapted(batch.images, adapters).pooled)
            return F.cross_entropy(new_only(logits), batch.labels)

        trained = Group([*adapters.parameters(), *self.proxy_head.parameters()])
        return Objective(self, loss, groups=[trained], head=new_only)

    def set_prototypes(self, task: Task, new_classes: list[ClassFeatures]) -> None:
        prototypes = self.head.prototypes
        for label, (_, pooled) in zip(task.new_labels, new_classes, strict=True):
            prototypes[label] = pooled.mean(0).view_as(prototypes[label])

        labels_by_task = self._labels_by_task()
        for own, later in combinations(range(len(labels_by_task)), 2):
            old = labels_by_task[own]
            newer = slice(self.first_labels[later], None)  # these have been seen in both subspaces
            cosines = F.normalize(prototypes[old, own]) @ F.normalize(prototypes[newer, own]).T
            prototypes[old, later] = cosines.softmax(1) @ prototypes[newer, later]

    def _labels_by_task(self) -> list[slice]:
        stops = [*self.first_labels[1:], None]
        return [slice(start, stop) for start, stop in zip(self.first_labels, stops, strict=True)]
