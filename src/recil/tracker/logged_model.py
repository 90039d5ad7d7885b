"""Stores a model that the user logs as the task's ONNX file, and measures it."""

import os
import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from recil import metric
from recil.errors import InputError
from recil.files import replacing
from recil.inference.export import export_failure
from recil.tracker.onnx_model import measure_onnx

_NO_EXAMPLE = "the model was not exported, since no `example` of its input was logged"


def store_model(model: Any, example: Any, path: Path) -> tuple[dict[str, float], list[str]]:
    """Write the model to `path`, and return its metrics and flags. A failure is only a flag.

    Args:
        model: A torch module, or the path of an ONNX file.
        example: A batch of its input, a tuple of batches if it has several inputs, or None.
        path: The task's model file.
    """
    torch = sys.modules.get("torch")
    is_module = torch is not None and isinstance(model, torch.nn.Module)
    if not (is_module or isinstance(model, str | os.PathLike)):
        raise InputError(
            f"A model cannot be a {type(model).__name__}.",
            "Give a torch module, or the path of an ONNX file.",
        )

    metrics: dict[str, float] = {}
    flags = []
    batches = _as_batches(example)
    if is_module:
        from recil.tracker import torch_model

        # The file has fewer, since exporting folds layers together.
        metrics[metric.MODEL_PARAMS] = torch_model.parameter_count(model)
        if not batches:
            return metrics, [_NO_EXAMPLE]

    try:
        path.parent.mkdir(exist_ok=True)
        with replacing(path) as draft:
            if is_module:
                flags = torch_model.export(model, batches, draft)
            else:  # loading brings in any weights that lie beside the file
                onnx.save(onnx.load(model), draft)
            arrays = [_first_image(batch) for batch in batches]
            return measure_onnx(draft, arrays) | metrics, flags
    except Exception as error:  # the user's module may raise anything
        return metrics, [export_failure(error)]


def _as_batches(example: Any) -> tuple[Any, ...]:
    if example is None:
        return ()
    return example if isinstance(example, tuple) else (example,)


def _first_image(batch: Any) -> np.ndarray:
    """Return a batch of one image as an array. `tolist` takes it off any device."""
    first = batch[:1]
    return np.array(first.tolist() if hasattr(first, "tolist") else first)
