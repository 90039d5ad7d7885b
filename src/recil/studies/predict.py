"""Finds the model that a user names, and classifies photos with it."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from recil.config.routine_settings import PredictSettings
from recil.config.validation import validate
from recil.inference.prediction import Prediction, classify, find_photos, open_model
from recil.runs.folder import MODEL
from recil.terminal.console import warn_aside
from recil.tracking.lookup import find_run


def predict_with(
    name: str | Path, images: Sequence[str | Path], options: Mapping[str, Any]
) -> list[Prediction]:
    settings = validate(PredictSettings, options)
    model = open_model(Path(name) if Path(name).suffix == ".onnx" else _deployed_by(name))
    if not model.is_calibrated:
        warn_aside("the model has no temperature, so its scores rank but are no probabilities")
    return list(classify(model, find_photos(images), settings))


def _deployed_by(name: str | Path) -> Path:
    run = find_run(name)
    deployed = run.results.deployed_task
    if deployed and deployed is not run.results.tasks[-1]:
        warn_aside(f"the deployed model is task {deployed.task}'s, which is not the last")
    if deployed and (pending := run.pending_model(deployed.task)).exists():
        return pending  # a crash has come between `results.json` and the model
    return run.folder / MODEL
