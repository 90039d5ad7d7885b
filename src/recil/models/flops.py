"""Counts floating-point operations (FLOPs). A multiply-accumulate counts as 2."""

import math
from collections.abc import Callable, Sequence
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

# Importing fvcore.nn compiles two unrelated losses with torch.jit.script, which torch 2.16 removed.
with patch.object(torch.jit, "script", lambda function: function, create=True):
    from fvcore.nn import FlopCountAnalysis
    from fvcore.nn.jit_handles import get_shape

_Shape = Sequence[int]


def inference_flops(network: nn.Module, image: Tensor) -> int:
    """Return the FLOPs of one image's forward pass: fvcore's count, plus the attention it skips."""
    analysis = FlopCountAnalysis(network.eval(), image)
    analysis.unsupported_ops_warnings(False)
    analysis.uncalled_modules_warnings(False)
    analysis.set_op_handle("aten::scaled_dot_product_attention", _traced_attention_macs)
    return 2 * int(analysis.total())  # fvcore counts multiply-accumulates


def spent_flops(work: Callable[[], object]) -> int:
    """Run `work`, and return the FLOPs of its convolutions, matrix products and attention.

    Forward and backward passes both count.
    """
    aten = torch.ops.aten
    formulas = {
        aten.convolution_backward: _convolution_backward_flops,
        aten._scaled_dot_product_flash_attention_for_cpu: _attention_flops,
        aten._scaled_dot_product_flash_attention_for_cpu_backward: _attention_backward_flops,
    }
    with FlopCounterMode(display=False, custom_mapping=formulas) as counter:
        work()
    return counter.get_total_flops()


def _attention_macs(query: _Shape, key: _Shape, value: _Shape) -> int:
    """Count the multiply-accumulates of the scores, and of the weighted sum of the values."""
    scores = math.prod(query[:-1]) * key[-2]
    return scores * (query[-1] + value[-1])


def _traced_attention_macs(inputs: Sequence[Any], _outputs: object) -> int:
    query, key, value = inputs[:3]
    return _attention_macs(get_shape(query), get_shape(key), get_shape(value))


# torch calls these formulas with the operator's arguments, and each tensor replaced by its shape.


def _attention_flops(query: _Shape, key: _Shape, value: _Shape, *_: Any, **__: Any) -> int:
    return 2 * _attention_macs(query, key, value)


def _attention_backward_flops(_gradient: _Shape, *forward_arguments: Any, **_: Any) -> int:
    """Count two gradients per product plus recomputing the scores, as torch does on a GPU."""
    return _attention_flops(*forward_arguments) * 5 // 2


def _convolution_backward_flops(
    output: _Shape, image: _Shape, weight: _Shape, *options: Any, **_: Any
) -> int:
    """Count one forward pass per requested gradient. torch's own formula overlooks groups."""
    is_transposed = options[4]
    needs_image_gradient, needs_weight_gradient, _needs_bias_gradient = options[7]
    feature_map = image if is_transposed else output
    positions = output[0] * math.prod(feature_map[2:])
    forward_flops = 2 * positions * math.prod(weight)
    return forward_flops * (needs_image_gradient + needs_weight_gradient)
