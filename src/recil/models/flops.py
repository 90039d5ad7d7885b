"""Counts floating-point operations (FLOPs). A multiply-accumulate counts as 2."""

import math
from collections.abc import Callable, Sequence
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

# On import, fvcore compiles two unrelated losses with torch.jit.script, which torch 2.16 removed.
with patch.object(torch.jit, "script", lambda function: function, create=True):
    from fvcore.nn import FlopCountAnalysis
    from fvcore.nn.jit_handles import get_shape

_Shape = Sequence[int]


def inference_flops(network: nn.Module, image: Tensor) -> int:
    """Return the FLOPs of one image's forward pass: fvcore's count, plus the attention it skips."""
    analysis = FlopCountAnalysis(network.eval(), image)
    analysis.unsupported_ops_warnings(False).uncalled_modules_warnings(False)
    analysis.set_op_handle(
        "aten::scaled_dot_product_attention",
        lambda inputs, _: _attention_macs(*map(get_shape, inputs[:3])),
    )
    return 2 * int(analysis.total())


def spent_flops(work: Callable[[], object]) -> int:
    """Run `work`, and return the FLOPs of its convolutions, matrix products and attention.

    Forward and backward passes both count.
    """
    aten = torch.ops.aten
    corrections = {
        aten.convolution_backward: _convolution_backward,
        aten._scaled_dot_product_flash_attention_for_cpu: _attention,
        aten._scaled_dot_product_flash_attention_for_cpu_backward: _attention_backward,
    }
    with FlopCounterMode(display=False, custom_mapping=corrections) as counter:
        work()
    return counter.get_total_flops()


def _attention_macs(query: _Shape, key: _Shape, value: _Shape) -> int:
    return math.prod(query[:-1]) * key[-2] * (query[-1] + value[-1])


def _attention(query: _Shape, key: _Shape, value: _Shape, *_: Any, **__: Any) -> int:
    return 2 * _attention_macs(query, key, value)


def _attention_backward(_gradient: _Shape, *arguments: Any, **__: Any) -> int:
    """Count two gradients per product plus recomputing the scores, as torch does on a GPU."""
    return _attention(*arguments) * 5 // 2


def _convolution_backward(
    output: _Shape, image: _Shape, weight: _Shape, *options: Any, **_: Any
) -> int:
    """Count one forward pass per requested gradient. torch's own formula overlooks groups."""
    transposed, wanted = options[4], options[7]
    positions = math.prod((image if transposed else output)[2:])
    return 2 * output[0] * positions * math.prod(weight) * sum(wanted[:2])
