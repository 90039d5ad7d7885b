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
    for path, parameter in _parameters_of_first_stages(backbone, count).items():
        owner_path, _, name = path.rpartition(".")
        frozen = FrozenParameter(parameter.data, requires_grad=False)
        setattr(backbone.get_submodule(owner_path), name, frozen)
    return backbone.split_after(count)


def is_frozen(module: nn.Module) -> bool:
    """Return whether the module has parameters, and all of them belong to frozen stages."""
    types = {type(parameter) for parameter in module.parameters()}
    return types == {FrozenParameter}


@torch.enable_grad()
def _parameters_of_first_stages(backbone: Backbone, count: int) -> dict[str, nn.Parameter]:
    """Find the parameters that get a gradient from feature map `count`, in any architecture."""
    backbone.eval().requires_grad_()
    blank = torch.zeros(1, 3, backbone.size_px, backbone.size_px)
    maps = backbone(blank).maps
    if count >= len(maps):
        raise InputError(
            f"frozen_stages={count} leaves nothing to train: the backbone has {len(maps)}.",
            "Freeze fewer stages, or choose a method for a frozen backbone, such as layer-lda.",
        )

    parameters = dict(backbone.named_parameters())
    output = maps[count - 1].sum()
    gradients = torch.autograd.grad(output, list(parameters.values()), allow_unused=True)
    return {
        path: parameters[path]
        for path, gradient in zip(parameters, gradients, strict=True)
        if gradient is not None
    }
