"""A linear layer in int8 that needs no calibration, and gives the same values in torch and ONNX."""

from typing import Any

import torch
from torch import Tensor, nn

# The weights have 7 bits, for the reason given in quantise.py.
_LARGEST_WEIGHT, _LARGEST_INPUT, _ZERO_POINT = 63, 127, 128


class _IntegerProduct(torch.autograd.Function):
    @staticmethod
    def forward(_: Any, inputs: Tensor, weights: Tensor) -> Tensor:
        return (inputs.float() - _ZERO_POINT) @ weights.float()

    @staticmethod
    def symbolic(graph: Any, inputs: Any, weights: Any) -> Any:
        zero_point = graph.op("Constant", value_t=torch.tensor(_ZERO_POINT, dtype=torch.uint8))
        product = graph.op("MatMulInteger", inputs, weights, zero_point)
        return graph.op("Cast", product, to_i=torch.onnx.TensorProtoDataType.FLOAT)


class Int8Layer(nn.Module):
    """Multiplies by rounded weights. Each row of the input is rounded on a scale of its own."""

    weights: Tensor

    def __init__(self, weight: Tensor) -> None:
        super().__init__()
        self.step = float(weight.abs().max()) / _LARGEST_WEIGHT
        rounded = (weight.T / self.step).round().to(torch.int8).contiguous()
        self.register_buffer("weights", rounded, persistent=False)

    def forward(self, rows: Tensor) -> Tensor:
        steps = rows.abs().amax(1, keepdim=True).clamp(min=1e-12) / _LARGEST_INPUT
        rounded = ((rows / steps).round() + _ZERO_POINT).to(torch.uint8)
        return _IntegerProduct.apply(rounded, self.weights) * (steps * self.step)
