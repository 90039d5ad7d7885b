"""Quantises an extractor's graph to int8, by ONNX Runtime's static quantisation."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx
from onnxruntime.quantization import (
    CalibrationDataReader,
    QuantType,
    quant_pre_process,
    quantize_dynamic,
    quantize_static,
)

from recil.models.graph import IMAGES, SECOND, Graph
from recil.models.rows import Floats

# Average pooling is left out, so that the head gets features that are not rounded once more.
_CONVNET_OPERATORS = ("Conv", "MatMul", "Gemm", "Add", "Mul", "MaxPool", "Relu", "Clip")
# A transformer's residual stream has outliers that 8 bits cannot span.
_TRANSFORMER_OPERATORS = ("MatMul", "Gemm")


class _CalibrationImages(CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, images: Floats) -> None:
        self._images = iter(images)

    def get_next(self) -> dict[str, np.ndarray] | None:
        image = next(self._images, None)
        return None if image is None else {IMAGES: image[None]}


def quantised(graph: Graph, images: Floats) -> Graph:
    """Return the graph in int8, with each activation's range taken from `images`."""
    model = onnx.load_from_string(graph.content)
    first_nodes = [node for node in model.graph.node if not node.name.startswith(SECOND)]
    is_transformer = any(node.op_type == "LayerNormalization" for node in first_nodes)
    operators = _TRANSFORMER_OPERATORS if is_transformer else _CONVNET_OPERATORS

    with TemporaryDirectory() as folder, _without_root_logging():
        folded_path = Path(folder, "folded.onnx")
        int8_path = Path(folder, "int8.onnx")
        # Fold constants first: a layer whose weights pass through another node would stay in fp32.
        quant_pre_process(model, folded_path, skip_symbolic_shape=True)
        quantize_static(
            folded_path,
            int8_path,
            _CalibrationImages(images),
            op_types_to_quantize=list(operators),
            nodes_to_exclude=_nodes_to_leave(onnx.load(folded_path)),
            per_channel=True,
            # With 8-bit weights, sums overflow on a CPU without VNNI, and its answers differ.
            reduce_range=True,
            activation_type=QuantType.QUInt8,
            weight_type=QuantType.QInt8,
            extra_options={"MatMulConstBOnly": True},
        )
        return Graph.of(onnx.load(int8_path), **graph.facts)


def dynamically_quantised(model: onnx.ModelProto) -> onnx.ModelProto:
    """Return a transformer in int8. It takes each activation's range anew from each photo."""
    with TemporaryDirectory() as folder, _without_root_logging():
        path = Path(folder, "int8.onnx")
        quantize_dynamic(
            model,
            path,
            op_types_to_quantize=["MatMul"],
            per_channel=True,
            reduce_range=True,
            extra_options={"MatMulConstBOnly": True},
        )
        return onnx.load(path)


def _nodes_to_leave(model: onnx.ModelProto) -> list[str]:
    """Return the nodes of `AllDepths.map_pooling`, and those of a second opinion."""
    names = [node.name for node in model.graph.node]
    return [name for name in names if "map_pooling" in name or SECOND in name]


@contextmanager
def _without_root_logging() -> Iterator[None]:
    """Hide the quantiser's advice, which would also give the root logger a permanent handler."""
    handler = logging.NullHandler()
    logging.root.addHandler(handler)
    try:
        yield
    finally:
        logging.root.removeHandler(handler)
