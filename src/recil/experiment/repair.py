"""Verifies a claimed run's model and checkpoint, and rebuilds the model if it is damaged."""

import shlex
from contextlib import suppress
from dataclasses import replace

import torch

from recil import metric
from recil.config.settings import Settings, StoredRunSettings
from recil.data.demo import DemoSource
from recil.data.ingestion import decode_photos, rows_of
from recil.experiment import stored_run
from recil.experiment.calibration import fit_temperature
from recil.experiment.exporting import export_task
from recil.experiment.setup import Setup
from recil.models.backbone import Classifier
from recil.models.novelty import Novelty
from recil.runs.checkpoint import Checkpoint, Deployment
from recil.runs.folder import INITIAL_WEIGHTS, MODEL, Run, checkpoint_name
from recil.runs.integrity import has_checkpoint, is_model_of, is_safetensors
from recil.runs.results import TaskRecord
from recil.runs.split_file import load_split
from recil.support.errors import InputError
from recil.support.files import file_sha256
from recil.support.logs import log
from recil.support.validation import validate


def mend_model(run: Run, changes: StoredRunSettings) -> None:
    """Make sure that `model.onnx` is the deployed task's, or raise `InputError`."""
    deployed = run.results.deployed_task
    if deployed is None or is_model_of(deployed, run.folder / MODEL):
        return
    log.warning(f"{run.folder / MODEL} is damaged or missing")
    rebuild_model(run, deployed, changes)
    log.warning("it has been rebuilt from its checkpoint")
    run.save()
    run.deploy()


def require_checkpoint(run: Run) -> None:
    """Raise `InputError` unless the checkpoints that the next task needs are whole."""
    if run.results.tasks and not has_checkpoint(run, last := run.results.tasks[-1]):
        raise _damaged_checkpoint(run, last)
    if not is_safetensors(run.folder / INITIAL_WEIGHTS):
        raise InputError(
            f"The initial weights {run.folder / INITIAL_WEIGHTS} are damaged or missing.",
            "Restore them from a backup, or copy them from a new run with the same settings.",
        )


def rebuild_model(run: Run, task: TaskRecord, changes: StoredRunSettings) -> None:
    """Export a task's checkpoint as its pending model, and note the new digest in `task`."""
    if not has_checkpoint(run, task):
        raise _damaged_checkpoint(run, task)
    settings = validate(Settings, stored_run.changed_settings(run, changes))
    catalog = load_split(run, DemoSource())  # the source is never read
    setup = stored_run.stored_setup(run, settings, torch.device("cpu"), catalog, {})
    checkpoint = Checkpoint.load(run.folder / checkpoint_name(task.task))
    network = setup.restored_method(checkpoint).network
    deployment = checkpoint.deployment or _older_deployment(run, task, setup, network)
    refusing = None
    if checkpoint.novelty:
        refusing = Novelty(**checkpoint.novelty), task.metrics[metric.UNKNOWN_THRESHOLD]
    grey = torch.full((2, settings.image_size, settings.image_size, 3), 128, dtype=torch.uint8)
    metrics, flags = export_task(run, task.task, network, deployment, refusing, grey)
    if metric.MODEL_ONNX_MB not in metrics:
        raise InputError(f"The model cannot be rebuilt: {flags[0]}.", "Remove that cause.")
    task.sha256["model"] = file_sha256(run.pending_model(task.task))


def _older_deployment(run: Run, task: TaskRecord, setup: Setup, network: Classifier) -> Deployment:
    """Return what a checkpoint of an older release lacks. The temperature needs its photos."""
    # The split may be that of a later task, which has renamed or dropped classes.
    classes = [name for one in run.results.tasks[: task.task + 1] for name in one.classes]
    setup, temperature = replace(setup, catalog=replace(setup.catalog, classes=classes)), None
    with suppress(InputError):
        catalog = stored_run.stored_catalog(run, setup.settings)
        wanted = [photo for photo in catalog.val if photo.class_name in classes]
        stored, _ = decode_photos(catalog.source, wanted, setup.settings.image_size)
        if photos := [photo for photo in wanted if photo.file in stored]:
            loader = setup.loader(photos, rows_of(stored))
            logits = loader.apply(
                lambda images: network.eval()(images).logits, torch.arange(len(photos))
            )
            temperature = fit_temperature(logits.double().numpy(), loader.image_set.labels)
    return Deployment(classes=dict(enumerate(classes)), temperature=temperature)


def _damaged_checkpoint(run: Run, task: TaskRecord) -> InputError:
    command = f"recil update {shlex.quote(str(run.folder))}"
    return InputError(
        f"The checkpoint {run.folder / checkpoint_name(task.task)} is damaged or missing.",
        f"Restore it from a backup. A finished run can also retrain on all photos: {command} "
        "--joint-update now",
    )
