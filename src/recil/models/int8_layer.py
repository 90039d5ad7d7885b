"""A linear layer in int8 that needs no calibration, and gives the same values in torch and ONNX."""

from typing import Any

import torch
from torch import Tensor, nn

_LARGEST_WEIGHT = 63  # 7 bits: with 8, sums overflow on a CPU without VNNI
_LARGEST_INPUT = 127
_ZERO_POINT = 128  # the uint8 input that stands for 0


class _IntegerProduct(torch.autograd.Function):
    """A matrix product that torch computes in floats, and that is exported as `MatMulInteger`."""

    @staticmethod
    def forward(_: Any, inputs: Tensor, weights: Tensor) -> Tensor:
        return (inputs.float() - _ZERO_POINT) @ weights.float()

    @staticmethod
    def symbolic(graph: Any, inputs: Any, weights: Any) -> Any:
        zero_point = graph.op("Constant", value_t=torch.tensor(_ZERO_POINT, dtype=torch.uint8))
        product = graph.op("MatMulInteger", inputs, weights, zero_point)
        return graph.op("Cast", product, to_i=torch.onnx.TensorProtoDataType.FLOAT)


class Int8Layer(nn.Module):
    """A linear layer without a bias. It quantises `weight` once, and each input row separately."""

    weights: Tensor

    def __init__(self, weight: Tensor) -> None:
        super().__init__()
        self.weight_scale = float(weight.abs().max()) / _LARGEST_WEIGHT
        quantised = (weight.T / self.weight_scale).round().to(torch.int8).contiguous()
        self.register_buffer("weights", quantised, persistent=False)

    def forward(self, rows: Tensor) -> Tensor:
        row_scales = rows.abs().amax(1, keepdim=True).clamp(min=1e-12) / _LARGEST_INPUT
        quantised = ((rows / row_scales).round() + _ZERO_POINT).to(torch.uint8)
        return _IntegerProduct.apply(quantised, self.weights) * (row_scales * self.weight_scale)
