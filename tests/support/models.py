"""A hand-made `model.onnx`, whose answers can be worked out without recil."""

import json

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper


def write_colour_model(path, colours):
    """Write a model that predicts the class whose colour is nearest to the photo's mean colour."""
    centres = np.array(list(colours.values()), np.float32)
    nodes = [
        helper.make_node("Cast", ["pixels"], ["floats"], to=TensorProto.FLOAT),
        helper.make_node("ReduceMean", ["floats"], ["mean"], axes=[1, 2], keepdims=0),
        helper.make_node("Gemm", ["mean", "weight", "bias"], ["logits"], transB=1),
    ]
    graph = helper.make_graph(
        nodes,
        "colours",
        [helper.make_tensor_value_info("pixels", TensorProto.UINT8, ["batch", 32, 32, 3])],
        [helper.make_tensor_value_info("logits", TensorProto.FLOAT, ["batch", len(colours)])],
        [
            # Minus the squared distance, without the term that all classes share.
            numpy_helper.from_array(2 * centres, "weight"),
            numpy_helper.from_array(-(centres**2).sum(1), "bias"),
        ],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    metadata = {
        "classes": json.dumps(list(colours)),
        "preprocessing": json.dumps({"size_px": 32}),
        "temperature": "2000",
    }
    helper.set_model_props(model, metadata)
    onnx.save(model, path)
    return path
