"""What a user does next with a stored run."""

import json

import numpy as np
import onnxruntime

import recil
from tests.support.photos import COLOURS


def logits(run_folder):
    """Return the deployed model's logits for a plain image of each colour."""
    pixels = np.tile(np.array(COLOURS, np.uint8)[:, None, None], (1, 16, 16, 1))
    model = onnxruntime.InferenceSession(run_folder / "model.onnx")
    return model.run(["logits"], {"pixels": pixels})[0].tolist()


def go_on(run_folder, line):
    """Resume the run if it was interrupted, and otherwise update it with the new classes."""
    stored = json.loads((run_folder / "results.json").read_text())
    moved = {"data": line / "photos"}
    if ".py:" in (method := stored["settings"]["method"]):
        moved["method"] = f"{line}/own_methods.py:{method.rpartition(':')[2]}"
    if stored["status"] == "interrupted":
        return recil.resume(run_folder, **moved)
    return recil.update(run_folder, settle_seconds=0, gate=False, **moved).run
