"""Lets a method reach into the blocks of a vision transformer, whichever library has built it.

Each change is made by hooks, lasts for a `with` block, and leaves the transformer's code alone.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from recil.errors import InputError
from recil.models.backbone import Backbone, Features

Branch = Callable[[Tensor], Tensor]  # from and to batch × tokens × width
Projection = Literal["query", "key", "value"]

_PROJECTIONS: tuple[Projection, ...] = ("query", "key", "value")
# What timm and transformers call the normalisation in front of a block's MLP.
_MLP_NORM_NAMES = ("norm2", "layernorm_after", "layer_norm2")


@dataclass(frozen=True)
class TransformerBlock:
    """One block of a transformer: attention, and then an MLP.

    Attributes:
        module: The block, as its library has built it.
        mlp_norm: The normalisation in front of its MLP.
    """

    module: nn.Module
    mlp_norm: nn.LayerNorm

    @property
    def width(self) -> int:
        """The length of a token."""
        return self.mlp_norm.normalized_shape[0]

    def weight(self, projection: Projection) -> Tensor:
        """Return the weights of one of the attention's projections, as a width × width view."""
        layer, first_row = self._layer_of(projection)
        return layer.weight[first_row : first_row + self.width]

    def watching_attention(self, watch: Callable[[Tensor], object]) -> AbstractContextManager[Any]:
        """Return a context in which `watch` gets the tokens that enter the attention."""

        def call_watch(_layer: nn.Module, inputs: tuple[Tensor]) -> None:
            watch(inputs[0])

        layer, _ = self._layer_of("query")
        return layer.register_forward_pre_hook(call_watch)

    def beside(self, projection: Projection, branch: Branch) -> AbstractContextManager[Any]:
        """Return a context in which `branch` is added to one of the attention's projections."""
        layer, first_row = self._layer_of(projection)
        rows_after = layer.out_features - first_row - self.width

        def add_branch(_layer: nn.Module, inputs: tuple[Tensor], output: Tensor) -> Tensor:
            return output + F.pad(branch(inputs[0]), (first_row, rows_after))

        return layer.register_forward_hook(add_branch)

    @contextmanager
    def beside_mlp(self, branch: Branch) -> Iterator[None]:
        """Add `branch` to the MLP. It gets the tokens before their normalisation."""
        changes = []

        def run_branch(_norm: nn.Module, inputs: tuple[Tensor]) -> None:
            changes.append(branch(inputs[0]))

        def add_change(_block: nn.Module, _inputs: object, tokens: Tensor) -> Tensor:
            return tokens + changes.pop()

        with (
            self.mlp_norm.register_forward_pre_hook(run_branch),
            self.module.register_forward_hook(add_change, prepend=True),
        ):
            yield

    def _layer_of(self, projection: Projection) -> tuple[nn.Linear, int]:
        """Return the layer that computes the projection, and the first of its rows that do."""
        for path, layer in self.module.named_modules():
            name = path.rpartition(".")[2]
            if isinstance(layer, nn.Linear) and name == "qkv":
                return layer, _PROJECTIONS.index(projection) * self.width
            if isinstance(layer, nn.Linear) and name in (projection, f"{projection[0]}_proj"):
                return layer, 0
        raise LookupError(projection)


def blocks_of(backbone: Backbone) -> list[TransformerBlock]:
    """Return the backbone's transformer blocks, in order. Other networks have none."""
    blocks = []
    for module in backbone.modules():
        for name, child in module.named_children():
            # timm's LayerNorm2d works on feature maps, not on tokens.
            is_on_tokens = "2d" not in type(child).__name__
            if name in _MLP_NORM_NAMES and isinstance(child, nn.LayerNorm) and is_on_tokens:
                blocks.append(TransformerBlock(module, child))
    return blocks


@contextmanager
def all_of(contexts: Sequence[AbstractContextManager[Any]]) -> Iterator[None]:
    """Enter several contexts at once, such as one for each block."""
    with ExitStack() as stack:
        for context in contexts:
            stack.enter_context(context)
        yield


class Transformer(Backbone):
    """A plain vision transformer, such as ViT, DeiT, DINOv2 or CLIP's, with its blocks laid open.

    Args:
        backbone: The transformer, which is not copied.

    Raises:
        InputError: If the backbone is of another kind.
    """

    def __init__(self, backbone: Backbone) -> None:
        super().__init__()
        self.inner = backbone
        self.width = backbone.width
        self.size_px = backbone.size_px
        self.mean = backbone.mean
        self.std = backbone.std
        if not self._takes_all_changes():
            raise InputError(
                "The method works on the blocks of a plain vision transformer, and the backbone "
                "is none.",
                "Give one, such as --backbone timm:vit_small_patch16_224.augreg_in21k.",
            )

    @property
    def blocks(self) -> list[TransformerBlock]:
        """The blocks, in order."""
        return blocks_of(self.inner)

    def forward(self, images: Tensor) -> Features:
        return self.inner(images)

    def prompted(self, images: Tensor, prompts: Tensor) -> tuple[Features, Tensor]:
        """Run the images with `prompts` (batch × prompts × token width) as further tokens.

        Returns:
            The images' features, and the prompts after the last block and the final normalisation.
        """
        # They join the tokens only inside a block, since the library expects a grid between them.
        count = int(prompts.shape[1])

        def append(_block: nn.Module, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
            tokens, *others = inputs
            return torch.cat([tokens, prompts], 1), *others

        def take_off(_block: nn.Module, _inputs: object, tokens: Tensor) -> Tensor:
            nonlocal prompts
            prompts = tokens[:, -count:]
            return tokens[:, :-count]

        hooks = []
        for block in self.blocks:
            hooks.append(block.module.register_forward_pre_hook(append))
            hooks.append(block.module.register_forward_hook(take_off))
        with all_of(hooks):
            features = self.inner(images)
        return features, self._final_norm()(prompts)

    def _final_norm(self) -> nn.Module:
        modules = list(self.inner.modules())
        *_, last_in_blocks = self.blocks[-1].module.modules()
        later = modules[modules.index(last_in_blocks) + 1 :]
        return next((module for module in later if isinstance(module, nn.LayerNorm)), nn.Identity())

    @torch.no_grad()
    def _takes_all_changes(self) -> bool:
        """Try them on a blank image. Windows, rotary positions and fused kernels all fail."""
        blank = torch.zeros(1, 3, self.size_px, self.size_px)
        seen: list[Tensor] = []
        try:
            prompts = torch.zeros(1, 1, self.blocks[0].width)
            with all_of([block.watching_attention(seen.append) for block in self.blocks]):
                self.eval().prompted(blank, prompts)
        except (LookupError, RuntimeError, TypeError, ValueError):
            return False
        return len(seen) == len(self.blocks)
