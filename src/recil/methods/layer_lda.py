"""Layer LDA: linear discriminant analysis on a frozen backbone's features from several depths.

It combines streaming LDA (Hayes and Kanan, CVPR Workshops 2020) with LayUP's finding (Ahrens et
al., TMLR 2024) that earlier layers keep what the last one discards.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from recil.learning import (
    AllDepths,
    Backbone,
    ClassFeatures,
    Classifier,
    Data,
    Discriminant,
    DiscriminantSettings,
    FeatureStep,
    FrozenBackboneMethod,
    InputError,
    Plan,
    Revision,
    Task,
    Zoomed,
    linear_head,
)


class LayerLda(FrozenBackboneMethod):
    class Settings(FrozenBackboneMethod.Settings, DiscriminantSettings):
        pass

    class Practical(FrozenBackboneMethod.Practical, Settings):
        pass

    settings: Settings
    state_names = ("head", "discriminant", "learned")

    def build_network(self, backbone: Backbone) -> Classifier:
        if self.settings.ignored:
            raise InputError("With tune, layer-lda takes no ignore_ setting.", "Leave one out.")
        features = AllDepths(backbone, self.settings.pooling)
        self.discriminant = Discriminant(features.part_widths)
        # Each learned photo's features, by class, so that it can be removed after its file is gone.
        self.learned = nn.ParameterList()
        return Classifier(features, nn.Identity())

    def grow_head(self, task: Task) -> None:
        width, views = self.discriminant.width, self.settings.views
        self.network.head = self.head = linear_head(width, task.classes)
        self.discriminant.add_classes(task.new_classes)
        for photos in task.new_image_counts:
            self.learned.append(nn.Parameter(torch.zeros(photos, views, width), False))

    def fitting(self, task: Task) -> FeatureStep:
        def fit(new_classes: list[ClassFeatures]) -> None:
            for label, (_, pooled) in zip(task.new_labels, new_classes, strict=True):
                self.learned[label].copy_(pooled.unflatten(1, (self.settings.views, -1)))
                self.discriminant.add(label, self.learned[label].flatten(0, 1))
            self.solve()

        return self.analysis(fit, sum(task.new_image_counts), Data.NEW)

    def can_revise(self, revision: Revision) -> bool:
        return True

    def revising(self, task: Task, revision: Revision) -> Plan:
        """Return the step that changes the sums. A retired class's features stay stored."""
        was_retired = set(torch.nonzero(self.discriminant.counts == 0).flatten().tolist())
        switched = was_retired ^ revision.retired

        def revise(added: list[ClassFeatures]) -> None:
            for label in switched:
                change = self.discriminant.add if label in was_retired else self.discriminant.remove
                change(label, self.learned[label].flatten(0, 1))
            for label, places in revision.removed.items():
                if label not in revision.retired:
                    self.discriminant.remove(label, self.learned[label][list(places)].flatten(0, 1))
                self.keep(label, self.learned[label][revision.places_kept(label)])
            for label, (_, pooled) in zip(revision.added, added, strict=True):
                rows = pooled.unflatten(1, (self.settings.views, -1))
                self.discriminant.add(label, rows.flatten(0, 1))
                self.keep(label, torch.cat([self.learned[label], rows]))
            self.solve()

        photos = sum(revision.added.values()) + sum(map(len, revision.removed.values()))
        photos += sum(revision.earlier_counts[label] for label in switched)
        return [self.analysis(revise, photos, Data.ADDED)] if photos else []

    def class_statistics(self) -> Discriminant:
        return self.discriminant

    def keep(self, label: int, features: Tensor) -> None:
        self.learned[label] = nn.Parameter(features, False)

    def solve(self) -> None:
        weight, bias = self.discriminant.solve(self.settings.shrinkage, self.settings.views)
        self.head.weight.copy_(weight)
        self.head.bias.copy_(bias)

    def analysis(
        self, run: Callable[[list[ClassFeatures]], None], photos: int, data: Data
    ) -> FeatureStep:
        """Return a step in which `run` adds or removes the views of `photos` photos, and solves."""

        def backbone() -> Backbone:
            shares, plain = self.settings.zoom_shares, self.network.backbone
            return self.at_all_angles(Zoomed(plain, shares) if shares else plain)

        def flops() -> int:
            return self.discriminant.flops(self.settings.views * photos)

        working_bytes = self.discriminant.working_bytes
        return FeatureStep("discriminant analysis", backbone, run, flops, data, working_bytes)
