"""Turns a method's logits into those of the classes that its model answers."""

from collections.abc import Sequence

import torch
from torch import Tensor


def class_logits(logits: Tensor, labels_by_class: Sequence[Sequence[int]]) -> Tensor:
    """Return the highest logit among each class's labels. A retired class's label is in none."""
    most = max(len(labels) for labels in labels_by_class)
    # Repeating a label changes no maximum.
    padded = [[*labels, *[labels[0]] * (most - len(labels))] for labels in labels_by_class]
    columns = torch.tensor(padded, device=logits.device)
    if most > 1:
        return logits[:, columns].amax(2)
    return logits if len(columns) == logits.shape[1] else logits[:, columns[:, 0]]
