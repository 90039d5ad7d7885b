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
    quantize_static,
)

from recil.models.discriminant import Floats
from recil.models.graph import IMAGES, Graph

# Pooling is left out, so that the head gets features that are not rounded once more.
_IN_A_CONVNET = ("Conv", "MatMul", "Gemm", "Add", "Mul", "MaxPool", "Relu", "Clip")
# A transformer's residual stream has outliers that 8 bits cannot span.
_IN_A_TRANSFORMER = ("MatMul", "Gemm")


class _Photos(CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, images: Floats) -> None:
        self._images = iter(images)

    def get_next(self) -> dict[str, np.ndarray] | None:
        image = next(self._images, None)
        return None if image is None else {IMAGES: image[None]}


def quantised(graph: Graph, images: Floats) -> Graph:
    """Return the graph in int8, with each activation's range taken from `images`."""
    model = onnx.load_from_string(graph.content)
    is_transformer = any(node.op_type == "LayerNormalization" for node in model.graph.node)
    with TemporaryDirectory() as folder, _without_root_logging():
        # A layer whose weights pass through another node would stay in fp32.
        quant_pre_process(model, folded := Path(folder, "folded.onnx"), skip_symbolic_shape=True)
        quantize_static(
            folded,
            path := Path(folder, "int8.onnx"),
            _Photos(images),
            op_types_to_quantize=list(_IN_A_TRANSFORMER if is_transformer else _IN_A_CONVNET),
            nodes_to_exclude=[
                one.name for one in onnx.load(folded).graph.node if "map_pooling" in one.name
            ],
            per_channel=True,
            # With 8-bit weights, sums overflow on a CPU without VNNI, and its answers differ.
            reduce_range=True,
            activation_type=QuantType.QUInt8,
            weight_type=QuantType.QInt8,
            extra_options={"MatMulConstBOnly": True},
        )
        return Graph.of(onnx.load(path), **graph.facts)


@contextmanager
def _without_root_logging() -> Iterator[None]:
    """Swallow the quantiser's advice, which would also give the root logger a handler for good."""
    logging.root.addHandler(handler := logging.NullHandler())
    try:
        yield
    finally:
        logging.root.removeHandler(handler)
