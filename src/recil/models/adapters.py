"""AdaptFormer's adapters (Chen et al., NeurIPS 2022): a small branch beside each block's MLP."""

from typing import Any

from torch import Tensor, nn

from recil.models.backbone import Backbone

# PILOT, backbone/vit_adapter.py
_BOTTLENECK_WIDTH = 64
_DROPOUT = 0.1
_SCALE = 0.1
# What timm and transformers call the normalisation in front of a block's MLP.
_MLP_NORM_NAMES = ("norm2", "layernorm_after", "layer_norm2")


class Adapter(nn.Module):
    """An adapter that attaches to a block by hooks, leaving its code and weights unchanged."""

    def __init__(self, block: nn.Module, mlp_norm: nn.LayerNorm) -> None:
        super().__init__()
        (width,) = mlp_norm.normalized_shape
        up = nn.Linear(_BOTTLENECK_WIDTH, width)
        nn.init.zeros_(up.weight)  # so that a new adapter changes nothing
        nn.init.zeros_(up.bias)
        down = nn.Linear(width, _BOTTLENECK_WIDTH)
        self.branch = nn.Sequential(down, nn.ReLU(), nn.Dropout(_DROPOUT), up)

        self._pending: list[Tensor] = []  # the branch's output, between the two hooks
        mlp_norm.register_forward_pre_hook(self._run_branch)
        block.register_forward_hook(self._add_to_output)

    def _run_branch(self, _norm: nn.Module, inputs: tuple[Tensor]) -> None:
        self._pending = [_SCALE * self.branch(inputs[0])]

    def _add_to_output(self, _block: nn.Module, _inputs: object, output: Any) -> Any:
        change = self._pending.pop()
        if isinstance(output, tuple):
            tokens, *extras = output
            return tokens + change.reshape_as(tokens), *extras
        return output + change.reshape_as(output)


def add_adapters(backbone: Backbone) -> nn.ModuleList:
    """Give each transformer block an adapter, and return them. Other networks get none."""
    adapters = nn.ModuleList()
    for block in backbone.modules():
        for name, child in block.named_children():
            if name not in _MLP_NORM_NAMES or not isinstance(child, nn.LayerNorm):
                continue
            # timm's LayerNorm2d works on feature maps, not on tokens.
            if "2d" not in type(child).__name__:
                adapters.append(Adapter(block, child))
    backbone.add_module("adapters", adapters)
    return adapters
