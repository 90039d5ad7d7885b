"""Measures an ONNX file of the user's: its size, parameters, FLOPs and latency."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from recil import metric
from recil.models.graph import median_ms
from recil.models.onnx_runner import open_session

Arrays = Sequence[NDArray[Any]]

# The position of the weights among each operator's inputs.
_CONVOLUTIONS = {"Conv": 1, "ConvInteger": 1, "QLinearConv": 3, "ConvTranspose": 1}
_PRODUCTS = ("MatMul", "MatMulInteger", "QLinearMatMul", "Gemm")
# These can be most of a model's work, so a count without them would be wrong.
_UNCOUNTED = ("Attention", "DeformConv", "Einsum", "GRU", "If", "LSTM", "Loop", "RNN", "Scan")


def measure_onnx(path: Path, example: Arrays) -> dict[str, float]:
    """Return a model's metrics, without those that need an input whose size is unknown.

    Args:
        path: The model, with its weights inside.
        example: A batch for each of its inputs, or none to use zeros.
    """
    model = onnx.load(path)
    metrics: dict[str, float] = {
        metric.MODEL_ONNX_MB: path.stat().st_size / 1e6,
        metric.MODEL_PARAMS: sum(math.prod(tensor.dims) for tensor in model.graph.initializer),
    }
    inputs = _smallest_batch(model.graph, example)
    if inputs is None:
        return metrics

    session = open_session(path)
    batch_size = len(next(iter(inputs.values())))
    (batch_ms,) = median_ms([lambda: session.run(None, inputs)])
    metrics[metric.MODEL_LATENCY_MS] = batch_ms / batch_size
    if all(node.op_type not in _UNCOUNTED and not node.domain for node in model.graph.node):
        metrics[metric.FLOPS_INFERENCE] = _flops(model, inputs) / batch_size
    return metrics


def _smallest_batch(graph: onnx.GraphProto, example: Arrays) -> dict[str, Any] | None:
    """Return one image, or as many as the graph insists on, for each of its inputs."""
    weights = {tensor.name for tensor in graph.initializer}
    inputs = {}
    for position, declared in enumerate(item for item in graph.input if item.name not in weights):
        tensor_type = declared.type.tensor_type
        batch_size, *image_shape = [dimension.dim_value for dimension in tensor_type.shape.dim]
        if example:
            image = example[position][0]
        elif all(image_shape):
            image = np.zeros(image_shape)
        else:  # a free dimension has the size 0
            return None
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor_type.elem_type)
        inputs[declared.name] = np.stack([image] * (batch_size or 1)).astype(dtype)
    return inputs


def _flops(model: onnx.ModelProto, inputs: dict[str, Any]) -> int:
    """Count the convolutions and matrix products. A multiply-accumulate counts as 2."""
    nodes = [node for node in model.graph.node if node.op_type in (*_CONVOLUTIONS, *_PRODUCTS)]
    names = {name for node in nodes for name in (*node.input, *node.output) if name}
    shapes = _shapes_of(names, model, inputs)

    macs = 0
    for node in nodes:
        first_shape = shapes[node.input[0]]
        output_shape = shapes[node.output[0]]
        if node.op_type in _CONVOLUTIONS:
            kernel_shape = shapes[node.input[_CONVOLUTIONS[node.op_type]]][1:]
            positions_shape = first_shape if node.op_type == "ConvTranspose" else output_shape
            macs += math.prod(positions_shape) * math.prod(kernel_shape)
        else:
            is_transposed = any(option.name == "transA" and option.i for option in node.attribute)
            macs += math.prod(output_shape) * first_shape[0 if is_transposed else -1]
    return 2 * macs


def _shapes_of(
    names: set[str], model: onnx.ModelProto, inputs: dict[str, Any]
) -> dict[str, Sequence[int]]:
    """Return tensors' shapes from a run. ONNX cannot infer those that follow a free reshape."""
    if not names:
        return {}
    shape_names = {name: f"recil/shape/{name}" for name in names}
    for name, shape_name in shape_names.items():
        model.graph.node.append(onnx.helper.make_node("Shape", [name], [shape_name]))
        output = onnx.helper.make_tensor_value_info(shape_name, onnx.TensorProto.INT64, None)
        model.graph.output.append(output)
    shapes = open_session(model.SerializeToString()).run(list(shape_names.values()), inputs)
    return {name: shape.tolist() for name, shape in zip(shape_names, shapes, strict=True)}
