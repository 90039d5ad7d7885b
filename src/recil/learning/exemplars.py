"""Exemplars are the few images of each old class that a method may train on again."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor


@dataclass(frozen=True)
class Budget:
    """How many exemplars to keep, per class or in total. If both are None, none are kept."""

    per_class: int | None = None
    total: int | None = None

    def quota(self, classes: int) -> int:
        """Return the most exemplars that a class may keep when there are `classes` classes.

        What one class leaves unused does not go to another.
        """
        if self.total:
            return self.total // max(classes, 1)
        return self.per_class or 0


def kept_count(image_counts: Sequence[int], quota: int) -> int:
    """Return the total number of exemplars of classes that have `image_counts` images."""
    return sum(min(count, quota) for count in image_counts)


def herd(pooled: Tensor, quota: int) -> Tensor:
    """Return the indices of up to `quota` rows of `pooled` to keep as exemplars, best first.

    Each pick brings the mean of the picks so far closest to the class's mean. This is iCaRL's
    herding (Rebuffi et al. 2017, algorithm 4), on normalised features.
    """
    features = F.normalize(pooled.cpu().double())
    mean = features.mean(0)

    # `target` is the row that would make the picks' mean exact. The nearest row v, with the least
    # ‖target − v‖², is the row with the greatest v·target − ‖v‖²/2.
    target = mean.clone()
    penalties = features.square().sum(1) / 2
    picks = []
    for _ in range(min(quota, len(features))):
        pick = int((features @ target - penalties).argmax())
        picks.append(pick)
        penalties[pick] = torch.inf  # no row is picked twice
        target += mean - features[pick]
    return torch.tensor(picks, dtype=torch.int64)


def herding_flops(image_counts: Sequence[int], quota: int, width: int) -> int:
    """Return the FLOPs of herding: one matrix-vector product for each pick."""
    return sum(2 * count * width * min(count, quota) for count in image_counts)
