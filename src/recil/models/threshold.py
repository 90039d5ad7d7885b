"""The threshold above which a novelty score means "unknown", and its place in `model.onnx`."""

import math
from pathlib import Path

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import TensorProto, helper, numpy_helper

from recil.support.files import replacing

NOVELTY, UNKNOWN, THRESHOLD = "novelty", "unknown", "unknown_threshold"


def fit_threshold(known_scores: ArrayLike, refused_percent: float) -> float:
    """Return a threshold that refuses at most that share of further photos like the known ones.

    That is the split-conformal quantile. It lies halfway to the next score, so that rounding cannot
    move a photo across it.
    """
    scores = np.sort(np.asarray(known_scores, dtype=float))
    accepted = math.ceil((len(scores) + 1) * (1 - refused_percent / 100) - 1e-9)
    if accepted < len(scores):
        return float(scores[accepted - 1 : accepted + 1].mean())
    # Beyond the highest score, the photos are too few to show the quantile.
    return float(scores[-1] + (scores.std() or 0.1) * (1 if accepted > len(scores) else 0.01))


def set_threshold(model: onnx.ModelProto, threshold: float) -> None:
    """Give a model that has a novelty score the output `unknown`, or change its threshold."""
    graph, value = model.graph, numpy_helper.from_array(np.array(threshold, np.float32), THRESHOLD)
    if present := [one for one in graph.initializer if one.name == THRESHOLD]:
        present[0].CopyFrom(value)
    else:
        graph.initializer.append(value)
        graph.node.append(helper.make_node("Greater", [NOVELTY, THRESHOLD], [UNKNOWN]))
        graph.output.append(helper.make_tensor_value_info(UNKNOWN, TensorProto.BOOL, ["batch"]))
    metadata = {one.key: one.value for one in model.metadata_props}
    helper.set_model_props(model, metadata | {THRESHOLD: str(threshold)})


def copy_with_threshold(source: Path, target: Path, threshold: float) -> None:
    model = onnx.load(source)
    set_threshold(model, threshold)
    with replacing(target) as draft:
        onnx.save(model, draft)
