"""Exports a task's model with all that it needs to answer: names, preprocessing and threshold."""

import json

from torch import Tensor

from recil.data.framing import framing_of
from recil.models.export import Deployed, export_and_measure
from recil.runs.checkpoint import Deployment
from recil.runs.folder import Run


def export_task(
    run: Run,
    task: int,
    model: Deployed,
    deployment: Deployment,
    pixels: Tensor,
    logits: Tensor | None = None,
) -> tuple[dict[str, float], list[str]]:
    """Write the task's pending model, and return its metrics and flags.

    It is run on `pixels`, and should give `logits` if there are any.
    """
    metadata = {
        "classes": json.dumps(list(deployment.classes.values())),
        "preprocessing": json.dumps(framing_of(run.results.recipe).describe()),
        "run": run.results.title,
        "task": str(task),
    }
    if deployment.temperature:
        metadata["temperature"] = str(deployment.temperature)
    return export_and_measure(model, metadata, pixels, logits, run.pending_model(task))
