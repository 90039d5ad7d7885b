"""AdaptFormer's adapters (Chen et al., NeurIPS 2022): a small branch beside each block's MLP."""

from typing import Any

from torch import Tensor, nn

from recil.models.backbone import Backbone
from recil.models.transformer import TransformerBlock, blocks_of

# PILOT, backbone/vit_adapter.py
_BOTTLENECK_WIDTH = 64
_DROPOUT = 0.1
_SCALE = 0.1


class Adapter(nn.Module):
    """A bottleneck for `TransformerBlock.beside_mlp`. Its output is zero until it is trained.

    Args:
        width: The length of a token.
        bottleneck_width: The width of its hidden layer.
    """

    def __init__(self, width: int, bottleneck_width: int = _BOTTLENECK_WIDTH) -> None:
        super().__init__()
        up = nn.Linear(bottleneck_width, width)
        nn.init.zeros_(up.weight)
        nn.init.zeros_(up.bias)
        down = nn.Linear(width, bottleneck_width)
        self.branch = nn.Sequential(down, nn.ReLU(), nn.Dropout(_DROPOUT), up)

    def forward(self, tokens: Tensor) -> Tensor:
        return _SCALE * self.branch(tokens)


class _LastingAdapter(Adapter):
    """An adapter that stays on its block, also in a copy, and even if that works on windows."""

    def __init__(self, block: TransformerBlock) -> None:
        super().__init__(block.width)
        self._pending: list[Tensor] = []  # the branch's output, between the two hooks
        block.mlp_norm.register_forward_pre_hook(self._run_branch)
        block.module.register_forward_hook(self._add_to_output)

    def _run_branch(self, _norm: nn.Module, inputs: tuple[Tensor]) -> None:
        self._pending = [self(inputs[0])]

    def _add_to_output(self, _block: nn.Module, _inputs: object, output: Any) -> Any:
        change = self._pending.pop()
        if isinstance(output, tuple):
            tokens, *extras = output
            return tokens + change.reshape_as(tokens), *extras
        return output + change.reshape_as(output)


def add_adapters(backbone: Backbone) -> nn.ModuleList:
    """Give each transformer block an adapter, and return them. Other networks get none."""
    adapters = nn.ModuleList(_LastingAdapter(block) for block in blocks_of(backbone))
    backbone.add_module("adapters", adapters)
    return adapters
