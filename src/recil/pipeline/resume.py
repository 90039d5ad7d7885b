"""Goes on with a run after its last finished task, from what its folder holds."""

from collections.abc import Mapping
from pathlib import Path

import torch

from recil.config.joint_updates import JointUpdates
from recil.config.settings import ResumeSettings, Settings
from recil.config.validation import validate
from recil.data.catalog import Catalog
from recil.data.ingestion import decode_photos, name_faults, open_store
from recil.data.photo import Photo
from recil.data.sources import open_source
from recil.energy.meter import Meter
from recil.errors import InputError, name_some
from recil.methods.registry import find_method, require_trusted
from recil.models.build import rebuild_backbone
from recil.pipeline.fetch import fetch_data
from recil.pipeline.metering import opened_meter
from recil.pipeline.new_run import describe_environment
from recil.pipeline.pace import measure_pace
from recil.pipeline.run import carry_out
from recil.pipeline.setup import Setup
from recil.pipeline.stopping import reopened
from recil.runs.checkpoint import INITIAL_WEIGHTS, Checkpoint, load_tensors
from recil.runs.folder import Run
from recil.runs.results import Results
from recil.runs.split_file import load_split
from recil.terminal.console import progress_bar, say, warn
from recil.terminal.report import print_closing
from recil.tracking.link import link_for_stored_run, mlflow_is_installed
from recil.tracking.publisher import Publisher
from recil.tracking.study import nest_waiting_run
from recil.training.device import choose_device
from recil.training.engine import has_bf16

# With another of these, the later tasks round differently or cost differently.
_COMPARED = ("host", "device", "cpu", "threads", "torch", "source_digest", "method_sha256")


def resume_run(folder: Path, changes: ResumeSettings, publishes: bool = True) -> Run:
    with reopened(folder) as run:
        results = run.results
        if publishes and mlflow_is_installed():
            results.mlflow = link_for_stored_run(results.mlflow, warn)
            nest_waiting_run(run, warn)
        if results.is_complete:
            say(f"{results.title} has finished all its tasks.")
            Publisher(warn).close(run)
            run.save()
            print_closing(run)
            return run

        if changes.method is None:
            require_trusted(results.settings["method"])
        stored = results.settings | changes.model_dump(exclude_none=True)
        settings = validate(Settings, stored)
        device = choose_device(settings.device)
        if settings.precision == "bf16" and not has_bf16(device):
            warn(f"the run is in bf16, which {device} only emulates: --precision fp32 is faster")
        with opened_meter(settings.meter, device, f"the run {results.name}") as meter:
            _check_energy_source(results, meter, is_chosen=changes.meter is not None)
            setup, flags = _set_up_again(run, settings, device)
            flags += _changes_of_environment(results.environment, describe_environment(setup))
            if settings.precision != results.settings["precision"]:
                flags.append(f"resumed in {settings.precision}")
            pace = measure_pace(setup)
            say(f"Resuming {results.title} at task {len(results.tasks)}, on {setup.computing}")
            results.settings, results.status = stored, "running"
            return carry_out(run, setup, meter, pace, flags)


def _check_energy_source(results: Results, meter: Meter | None, is_chosen: bool) -> None:
    """A reboot can take RAPL away, and `auto` would then cost the run its total."""
    earlier, now = results.energy_source, meter.source if meter else "none"
    if earlier in (None, now):
        return
    cause = f"the earlier tasks' energy is from {earlier}, and the later ones' from {now}"
    if not is_chosen:
        raise InputError(
            f"There would be no energy total: {cause}.",
            f"Make {earlier} work again (see `recil doctor`), or name a --meter to go on with.",
        )
    warn(f"there will be no energy total: {cause}")


def _set_up_again(run: Run, settings: Settings, device: torch.device) -> tuple[Setup, list[str]]:
    """The setup, and flags for the tasks that are left."""
    if settings.method.rpartition(":")[2] != run.results.settings["method"].rpartition(":")[2]:
        raise InputError(
            f"The run's method is {run.results.settings['method']}, and cannot change.",
            "--method only says where a method's own file is now.",
        )
    method_type = find_method(settings.method)
    method_settings = method_type.Settings.with_changes(settings.method_settings)
    backbone = rebuild_backbone(settings, *load_tensors(run.folder / INITIAL_WEIGHTS))
    fetch_data(settings.data)
    catalog = load_split(run, open_source(settings.data))
    updates = JointUpdates.parse(settings.joint_update)
    retrains = method_type.always_joint or updates.may_be_due(
        range(len(run.results.tasks), len(catalog.increments))
    )
    rows, changed = _find_photos(run, catalog, settings, retrains)
    if changed:
        warn(f"photos have changed since the run began ({len(changed):,}): {name_some(changed)}")
    setup = Setup(settings, catalog, device, method_type, method_settings, backbone, rows)
    return setup, ["resumed with photos that had changed"] * bool(changed)


def _find_photos(
    run: Run, catalog: Catalog, settings: Settings, retrains: bool
) -> tuple[dict[str, int], list[str]]:
    """Each file's row, and the files that have changed. Exemplars come from the checkpoint."""
    stored, faults = decode_photos(catalog, settings, progress_bar)
    rows = {file: entry.row for file, entry in stored.items()}
    learned = {name for task in run.results.tasks for name in task.classes}
    needed: list[Photo] = [
        *(photo for photo in catalog.train if retrains or photo.class_name not in learned),
        *catalog.val,
    ]
    if run.results.checkpoint:
        checkpoint = Checkpoint.load(run.folder / run.results.checkpoint)
        exemplars = [catalog.train[index] for ids in checkpoint.exemplars for index in ids]
        lost = {
            photo.file: pixels.numpy()
            for photo, pixels in zip(exemplars, checkpoint.exemplar_pixels, strict=True)
            if photo.file not in stored or stored[photo.file].digest != photo.digest
        }
        rows |= zip(lost, open_store(settings).add_pixels(lost.values()), strict=True)
        needed = [photo for photo in needed if photo.file not in lost]
    if missing := {photo.file: faults[photo.file] for photo in needed if photo.file in faults}:
        raise InputError(
            f"The tasks that are left need these photos of {settings.data} ({len(missing):,}): "
            f"{name_faults(missing)}.",
            "Put them back, or give --data the folder where the run's photos are now.",
        )
    changed = [one.file for one in needed if one.digest not in (None, stored[one.file].digest)]
    return rows, changed


def _changes_of_environment(first: Mapping[str, object], now: Mapping[str, object]) -> list[str]:
    changed = [f"{key} {now[key]}" for key in _COMPARED if first.get(key, now[key]) != now[key]]
    return [f"resumed with another {', '.join(changed)}"] * bool(changed)
