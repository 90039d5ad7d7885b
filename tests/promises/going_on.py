"""What a user does next with a stored run."""

import json

import numpy as np
import onnxruntime

import recil
from tests.support.photos import COLOURS

SMALL = {
    "profile": "quick",
    "image_size": 16,
    "batch_size": 8,
    "lr": 0.02,
    "epoch_scale": 0.03,
    "memory_per_class": 3,
    "precision": "fp32",
    "meter": "none",
    "inference_seconds": 0,
    "device": "cpu",
}
# The demo has no path, so this sweep's cells have the same names wherever its folder lies.
SWEEP = {**SMALL, "data": "demo", "increments": "2,1,1,1", "method": "learn,simplecil,replay,wa"}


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


def sweep_accuracies(sweep):
    """Return each cell's accuracies, by the name of its folder."""
    return {
        run.folder.name: [task.metrics["accuracy/top1"] for task in run.results.tasks]
        for run in sweep.runs
    }
