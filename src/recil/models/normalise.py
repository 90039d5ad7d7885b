"""The last part of preprocessing, shared by training and the exported model."""

import torch
from torch import Tensor, nn


class Normalise(nn.Module):
    """Turns uint8 pixels (batch × height × width × RGB) into a backbone's normalised input.

    `mean` and `std` are those of the backbone, for RGB values from 0 to 1.
    """

    mean: Tensor
    std: Tensor

    def __init__(
        self,
        mean: tuple[float, ...],
        std: tuple[float, ...],
        memory_format: torch.memory_format = torch.contiguous_format,
    ) -> None:
        super().__init__()
        self._memory_format = memory_format
        self.register_buffer("mean", 255.0 * torch.tensor(mean).view(3, 1, 1))
        self.register_buffer("std", 255.0 * torch.tensor(std).view(3, 1, 1))

    def forward(self, pixels: Tensor) -> Tensor:
        images = pixels.permute(0, 3, 1, 2).contiguous(memory_format=self._memory_format)
        return (images.float() - self.mean) / self.std
