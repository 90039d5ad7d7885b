"""The network of the second opinion: a vision transformer that looks at the part's box alone."""

import torch
from torch import Tensor, nn

from recil.models.backbone import Backbone, evenly_spaced_blocks
from recil.models.pooling import cut_out, rarity, unit_vectors, weighted_means
from recil.models.timm_backbone import TimmBackbone

_POOLED_BLOCKS = 3
_RARITY_POWER = 4


class CloseUp(nn.Module):
    """Maps images and their parts' boxes to the class token and the patches of a few blocks.

    Args:
        transformer: One of timm's, with a class token. It is built for the size of a close-up.
        first: The backbone for which the images have been normalised.
    """

    def __init__(self, transformer: TimmBackbone, first: Backbone) -> None:
        super().__init__()
        self.model = transformer.model
        self.model.patch_embed.proj = _PatchProjection(self.model.patch_embed.proj)
        self.size_px = transformer.size_px
        self.blocks = evenly_spaced_blocks(len(self.model.blocks))[-_POOLED_BLOCKS:]
        self.part_widths = [self.model.embed_dim] * (1 + len(self.blocks))

        std = _per_colour(transformer.std)
        self.gain = _per_colour(first.std) / std
        self.offset = (_per_colour(first.mean) - _per_colour(transformer.mean)) / std

    def forward(self, images: Tensor, boxes: Tensor) -> Tensor:
        close_ups = cut_out(images, boxes, self.size_px) * self.gain + self.offset
        states = self.model.forward_intermediates(
            close_ups,
            indices=self.blocks,
            norm=True,
            return_prefix_tokens=True,
            intermediates_only=True,
        )
        maps = [patches for patches, _ in states]
        _, last_prefix_tokens = states[-1]
        class_token = unit_vectors(last_prefix_tokens[:, 0])
        return torch.cat([class_token, *weighted_means(maps, rarity(maps[-1], _RARITY_POWER))], 1)


class _PatchProjection(nn.Module):
    """The convolution that embeds the patches, as a matrix product.

    ONNX Runtime rounds a convolution differently inside a loop, and int8 would magnify that.
    """

    def __init__(self, convolution: nn.Conv2d) -> None:
        super().__init__()
        self.patch_px = convolution.kernel_size[0]
        self.weight = nn.Parameter(convolution.weight.flatten(1).T.contiguous())
        assert convolution.bias is not None
        self.bias = convolution.bias

    def forward(self, images: Tensor) -> Tensor:
        side = int(images.shape[-1]) // self.patch_px
        grid = images.reshape(-1, 3, side, self.patch_px, side, self.patch_px)
        patches = grid.permute(0, 2, 4, 1, 3, 5).flatten(3)
        return (patches @ self.weight + self.bias).permute(0, 3, 1, 2)


def _per_colour(values: tuple[float, ...]) -> Tensor:
    return torch.tensor(values)[:, None, None]
