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

    def build_network(self, backbone: Backbone) -> Classifier:
        if self.settings.ignored:
            raise InputError("With tune, layer-lda takes no ignore_ setting.", "Leave one out.")
        features = AllDepths(backbone, self.settings.pooling)
        self.discriminant = Discriminant(features.part_widths)
        # Each class's features, photos × views × width, to unlearn a photo whose file is gone.
        self.learned = nn.ParameterList()
        return Classifier(features, nn.Identity())

    def grow_head(self, task: Task) -> None:
        width = self.discriminant.width
        self.head = linear_head(width, task.classes)
        self.network.head = self.head
        self.discriminant.add_classes(task.new_classes)
        for photos in task.new_image_counts:
            features = torch.zeros(photos, self.settings.views, width)
            self.learned.append(nn.Parameter(features, requires_grad=False))

    def fitting(self, task: Task) -> FeatureStep:
        def fit(new_classes: list[ClassFeatures]) -> None:
            for label, (_, pooled) in zip(task.new_labels, new_classes, strict=True):
                self.learned[label].copy_(self._split_views(pooled))
                self.discriminant.add(label, _as_rows(self.learned[label]))
            self._solve()

        return self._analysis_step(fit, sum(task.new_image_counts), Data.NEW)

    def class_statistics(self) -> Discriminant:
        return self.discriminant

    def can_revise(self, revision: Revision) -> bool:
        return True

    def revising(self, task: Task, revision: Revision) -> Plan:
        """Return the step that changes the sums. A retired class's features stay stored."""
        counts = self.discriminant.counts.tolist()
        was_retired = {label for label, count in enumerate(counts) if count == 0}
        retired_or_restored = was_retired ^ revision.retired

        def revise(added: list[ClassFeatures]) -> None:
            for label in retired_or_restored:
                if label in was_retired:
                    self.discriminant.add(label, _as_rows(self.learned[label]))
                else:
                    self.discriminant.remove(label, _as_rows(self.learned[label]))
            for label in revision.removed:
                self._remove_photos(label, revision)
            for label, (_, pooled) in zip(revision.added, added, strict=True):
                self._add_photos(label, self._split_views(pooled))
            self._solve()

        changed_photos = sum(revision.added.values())
        changed_photos += sum(len(indices) for indices in revision.removed.values())
        changed_photos += sum(revision.earlier_counts[label] for label in retired_or_restored)
        if not changed_photos:
            return []
        return [self._analysis_step(revise, changed_photos, Data.ADDED)]

    def _add_photos(self, label: int, features: Tensor) -> None:
        self.discriminant.add(label, _as_rows(features))
        joined = torch.cat([self.learned[label], features])
        self.learned[label] = nn.Parameter(joined, requires_grad=False)

    def _remove_photos(self, label: int, revision: Revision) -> None:
        features = self.learned[label]
        if label not in revision.retired:  # a retired class is not in the sums
            removed = features[list(revision.removed[label])]
            self.discriminant.remove(label, _as_rows(removed))
        kept = features[revision.places_kept(label)]
        self.learned[label] = nn.Parameter(kept, requires_grad=False)

    def _split_views(self, pooled: Tensor) -> Tensor:
        """Reshape the concatenated features of each photo's views to photos × views × width."""
        return pooled.unflatten(1, (self.settings.views, -1))

    def _solve(self) -> None:
        weight, bias = self.discriminant.solve(self.settings.shrinkage, self.settings.views)
        self.head.weight.copy_(weight)
        self.head.bias.copy_(bias)

    def _backbone_of_all_views(self) -> Backbone:
        backbone = self.network.backbone
        if self.settings.zoom_shares:
            backbone = Zoomed(backbone, self.settings.zoom_shares)
        return self.at_all_angles(backbone)

    def _analysis_step(
        self, run: Callable[[list[ClassFeatures]], None], photos: int, data: Data
    ) -> FeatureStep:
        """Return a step in which `run` adds or removes the views of `photos` photos, and solves."""
        return FeatureStep(
            "discriminant analysis",
            self._backbone_of_all_views,
            run,
            flops=lambda: self.discriminant.flops(self.settings.views * photos),
            data=data,
            working_bytes=self.discriminant.working_bytes,
        )


def _as_rows(features: Tensor) -> Tensor:
    """Flatten photos × views × width to one row per view."""
    return features.flatten(0, 1)
