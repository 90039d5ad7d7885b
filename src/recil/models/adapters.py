"""AdaptFormer's adapters (Chen et al., NeurIPS 2022): a small branch beside each block's MLP."""

from typing import Any

from torch import Tensor, nn

from recil.models.backbone import Backbone

# PILOT, backbone/vit_adapter.py
_BOTTLENECK, _DROPOUT, _SCALE = 64, 0.1, 0.1
# What timm and transformers call the normalisation in front of a block's MLP.
_MLP_NORMS = ("norm2", "layernorm_after", "layer_norm2")


class Adapter(nn.Module):
    """An adapter that attaches to a block by hooks, leaving its code and weights unchanged."""

    def __init__(self, block: nn.Module, mlp_norm: nn.LayerNorm) -> None:
        super().__init__()
        (width,) = mlp_norm.normalized_shape
        up = nn.Linear(_BOTTLENECK, width)
        nn.init.zeros_(up.weight)  # so that a new adapter changes nothing
        nn.init.zeros_(up.bias)
        self.branch = nn.Sequential(
            nn.Linear(width, _BOTTLENECK), nn.ReLU(), nn.Dropout(_DROPOUT), up
        )
        self._pending: list[Tensor] = []
        mlp_norm.register_forward_pre_hook(self._take_tokens)
        block.register_forward_hook(self._add_to_output)

    def _take_tokens(self, _norm: nn.Module, inputs: tuple[Tensor]) -> None:
        self._pending = [_SCALE * self.branch(inputs[0])]

    def _add_to_output(self, _block: nn.Module, _inputs: object, output: Any) -> Any:
        change = self._pending.pop()
        if isinstance(output, tuple):
            return output[0] + change.reshape_as(output[0]), *output[1:]
        return output + change.reshape_as(output)


def add_adapters(backbone: Backbone) -> nn.ModuleList:
    """Give each transformer block an adapter, and return them. Other networks get none."""
    adapters = nn.ModuleList(
        Adapter(block, norm)
        for block in backbone.modules()
        for name, norm in block.named_children()
        # timm's LayerNorm2d works on feature maps, not on tokens.
        if name in _MLP_NORMS and isinstance(norm, nn.LayerNorm) and "2d" not in type(norm).__name__
    )
    backbone.add_module("adapters", adapters)
    return adapters
