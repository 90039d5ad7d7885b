"""Exemplars: the few images of each old class that a method may train on again."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor


@dataclass(frozen=True)
class Budget:
    """A fixed number of exemplars for each class, or in total. With neither, none are kept."""

    per_class: int | None = None
    total: int | None = None

    def quota(self, classes: int) -> int:
        """The most exemplars that each of `classes` may keep. Spare places stay empty."""
        return self.total // max(classes, 1) if self.total else self.per_class or 0


def kept_count(image_counts: Sequence[int], quota: int) -> int:
    return sum(min(count, quota) for count in image_counts)


def herd(pooled: Tensor, quota: int) -> Tensor:
    """Rows of `pooled`, best first: each keeps the mean of those so far nearest the class's.

    This is iCaRL's herding (Rebuffi et al. 2017, algorithm 4), on unit features.
    """
    unit = F.normalize(pooled.cpu().double())
    mean = unit.mean(0)
    # ‖shortfall − v‖² is least where v·shortfall − ‖v‖²/2 is greatest.
    handicap = unit.square().sum(1) / 2
    shortfall = mean.clone()
    picks = []
    for _ in range(min(quota, len(unit))):
        pick = int((unit @ shortfall - handicap).argmax())
        picks.append(pick)
        handicap[pick] = torch.inf
        shortfall += mean - unit[pick]
    return torch.tensor(picks, dtype=torch.int64)


def herding_flops(image_counts: Sequence[int], quota: int, width: int) -> int:
    """One product of a class's features with a vector, for each pick."""
    return sum(2 * count * width * min(count, quota) for count in image_counts)
