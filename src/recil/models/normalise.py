"""The last part of preprocessing, shared by training and the exported model."""

import torch
from torch import Tensor, nn


class Normalise(nn.Module):
    """From uint8 batch × height × width × RGB to what a backbone takes."""

    mean: Tensor
    std: Tensor

    def __init__(self, mean: tuple[float, ...], std: tuple[float, ...]) -> None:
        super().__init__()
        self.register_buffer("mean", 255 * torch.tensor(mean).view(3, 1, 1))
        self.register_buffer("std", 255 * torch.tensor(std).view(3, 1, 1))

    def forward(self, pixels: Tensor) -> Tensor:
        return (pixels.permute(0, 3, 1, 2).contiguous().float() - self.mean) / self.std
