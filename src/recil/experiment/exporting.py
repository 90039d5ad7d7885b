"""Exports a task's model with all that it needs to answer: names, preprocessing and threshold."""

import json

from torch import Tensor

from recil.data.decoding import describe_decoding
from recil.models.backbone import Classifier
from recil.models.export import Deployed, export_and_measure
from recil.models.novelty import Novelty
from recil.runs.checkpoint import Deployment
from recil.runs.folder import Run


def export_task(
    run: Run,
    task: int,
    network: Classifier,
    deployment: Deployment,
    refusing: tuple[Novelty, float] | None,
    pixels: Tensor,
) -> tuple[dict[str, float], list[str]]:
    """Write the task's pending model, check it on `pixels`, and return its metrics and flags.

    `refusing` is the novelty score and its threshold.
    """
    metadata = {
        "classes": json.dumps(list(deployment.classes.values())),
        "preprocessing": json.dumps(describe_decoding(pixels.shape[1])),
        "run": run.results.title,
        "task": str(task),
    }
    if deployment.temperature:
        metadata["temperature"] = str(deployment.temperature)
    model = Deployed(network, list(deployment.classes), *refusing or ())
    return export_and_measure(model, metadata, pixels, run.pending_model(task))
