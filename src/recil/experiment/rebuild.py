"""Exports a task's model again, from its checkpoint."""

from contextlib import suppress
from dataclasses import replace

import torch

from recil import metric
from recil.config.settings import Settings, StoredRunSettings
from recil.data.demo import DemoSource
from recil.data.framing import framing_of
from recil.data.ingestion import rows_of
from recil.data.pixel_store import decode_photos
from recil.experiment import stored_run
from recil.experiment.calibration import fit_temperature
from recil.experiment.exporting import export_task
from recil.experiment.reader import Reader
from recil.experiment.setup import Setup
from recil.experiment.stored_setup import stored_setup
from recil.experiment.variants import with_int8_head
from recil.models.backbone import Classifier
from recil.models.export import Deployed
from recil.models.extractor import Extractor
from recil.models.graph import Graph
from recil.models.novelty import Novelty
from recil.runs.checkpoint import Checkpoint, Deployment
from recil.runs.folder import Run, checkpoint_name
from recil.runs.results import TaskRecord
from recil.runs.split_file import load_split
from recil.support.errors import InputError
from recil.support.files import file_sha256
from recil.support.validation import validate


def deployed_reader(setup: Setup, checkpoint: Checkpoint, task: TaskRecord) -> Reader:
    """Return a reader of the task's model, in the precision in which it was exported."""
    is_int8 = task.precision == "int8"
    method = setup.restored_method(checkpoint, checkpoint.twin_state if is_int8 else None)
    network = (with_int8_head(method) if is_int8 and setup.refits_head else method).network
    extractor = Extractor(network, with_depths=bool(checkpoint.novelty) or setup.refits_head)
    return Reader(extractor, Graph(checkpoint.int8_extractor) if is_int8 else None)


def export_checkpoint(run: Run, task: TaskRecord, changes: StoredRunSettings) -> None:
    """Export a task's checkpoint as its pending model, and note the new digest in `task`."""
    settings = validate(Settings, stored_run.changed_settings(run, changes))
    catalog = load_split(run, DemoSource())  # the source is never read
    setup = stored_setup(run, settings, torch.device("cpu"), catalog, {})
    checkpoint = Checkpoint.load(run.folder / checkpoint_name(task.task))
    reader = deployed_reader(setup, checkpoint, task)
    network = reader.extractor.network
    deployment = checkpoint.deployment or _older_deployment(run, task, setup, network)
    model = Deployed(
        reader.extractor,
        reader.graph,
        list(deployment.classes),
        Novelty(**checkpoint.novelty) if checkpoint.novelty else None,
        task.metrics.get(metric.UNKNOWN_THRESHOLD, 0),
    )
    grey = torch.full((2, settings.image_size, settings.image_size, 3), 128, dtype=torch.uint8)
    metrics, flags = export_task(run, task.task, model, deployment, grey)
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
        stored, _ = decode_photos(catalog.source, wanted, framing_of(setup.settings))
        if photos := [photo for photo in wanted if photo.file in stored]:
            loader = setup.loader(photos, rows_of(stored))
            logits = Reader(Extractor(network)).read(loader, torch.arange(len(photos))).logits
            temperature = fit_temperature(logits.double().numpy(), loader.image_set.labels)
    return Deployment(classes=dict(enumerate(classes)), temperature=temperature)
