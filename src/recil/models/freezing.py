"""Freezes a backbone's early stages, which hold general features and cost the most to train."""

import torch
from torch import nn

from recil.errors import InputError
from recil.models.backbone import Backbone


class FrozenParameter(nn.Parameter):
    """A parameter that no phase trains. Its copies, as in a teacher or a branch, are frozen too."""


def freeze_stages(backbone: Backbone, count: int) -> nn.Module | None:
    """Freeze all that the backbone's first `count` feature maps depend on.

    Return those stages as a module, if the backbone can take their output in place of images.
    """
    if not count:
        return None
    with torch.enable_grad():
        blank = torch.zeros(1, 3, backbone.size_px, backbone.size_px)
        maps = backbone.eval().requires_grad_()(blank).maps
        if count >= len(maps):
            raise InputError(
                f"frozen_stages={count} leaves nothing to train: the backbone has {len(maps)}.",
                "Freeze fewer stages, or choose a method for a frozen backbone, such as layer-lda.",
            )
        named = dict(backbone.named_parameters())
        gradients = torch.autograd.grad(maps[count - 1].sum(), [*named.values()], allow_unused=True)
    for (path, parameter), gradient in zip(named.items(), gradients, strict=True):
        if gradient is not None:
            owner, _, name = path.rpartition(".")
            setattr(backbone.get_submodule(owner), name, FrozenParameter(parameter.data, False))
    return backbone.split_after(count)


def is_frozen(module: nn.Module) -> bool:
    """Return whether the module has parameters, and all of them belong to frozen stages."""
    return {type(parameter) for parameter in module.parameters()} == {FrozenParameter}
