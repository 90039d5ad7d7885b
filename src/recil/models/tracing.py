"""Exports a torch module to ONNX, by tracing it."""

import io
import warnings
from collections.abc import Mapping, Sequence
from unittest.mock import patch

import onnx
import torch
from torch import Tensor, nn

_OPSET = 17


def trace(
    module: nn.Module,
    inputs: Mapping[str, Tensor],
    outputs: Sequence[str],
    takes_any_batch: bool = True,
) -> onnx.ModelProto:
    """Return the module as a graph, which takes batches of any size or only that of `inputs`."""
    free_axes = {name: {0: "batch"} for name in (*inputs, *outputs)}
    buffer = io.BytesIO()
    # The exporter turns its log on whatever `verbose` says, and prints its whole graph there when
    # it fails. It has no option against that.
    keeping_log_off = patch.object(torch._C, "_jit_set_onnx_log_enabled")
    with keeping_log_off, warnings.catch_warnings():
        # The tracing exporter is deprecated, but several times as fast, and this runs every task.
        warnings.simplefilter("ignore")
        torch.onnx.export(
            module.eval(),
            tuple(inputs.values()),
            buffer,  # type: ignore[arg-type]
            input_names=list(inputs),
            output_names=outputs,
            dynamic_axes=free_axes if takes_any_batch else None,
            opset_version=_OPSET,
            dynamo=False,
        )
    return onnx.load_from_string(buffer.getvalue())
