"""Rebuilds a run's set-up from its folder, so that it can be resumed or updated."""

from collections.abc import Mapping

import torch

from recil.config.settings import Settings
from recil.data.catalog import Catalog
from recil.data.framing import framing_of
from recil.data.pixel_store import Stored, open_store
from recil.energy.meter import Meter
from recil.experiment.method_lookup import find_method
from recil.experiment.new_run import describe_environment
from recil.experiment.setup import Setup
from recil.models.build import rebuild_backbone
from recil.runs.checkpoint import Checkpoint, load_tensors
from recil.runs.folder import INITIAL_WEIGHTS, Run
from recil.runs.results import Results
from recil.support.errors import InputError
from recil.support.logs import log
from recil.training.engine import has_bf16

# If one of these changes, later tasks differ in floating-point rounding or in cost.
_COMPARED = (
    "host",
    "device",
    "cpu",
    "threads",
    "torch",
    "source_digest",
    "method_sha256",
    "cpu_governor",
    "gpu_power_limit_w",
)


def stored_setup(
    run: Run, settings: Settings, device: torch.device, catalog: Catalog, rows: Mapping[str, int]
) -> Setup:
    method_type = find_method(settings.method)
    method_settings = method_type.Settings.with_changes(settings.method_settings)
    backbone = rebuild_backbone(settings, *load_tensors(run.folder / INITIAL_WEIGHTS))
    return Setup(settings, catalog, device, method_type, method_settings, backbone, rows)


def rows_of_lost_exemplars(
    run: Run, catalog: Catalog, settings: Settings, stored: Mapping[str, Stored]
) -> dict[str, int]:
    """Restore the exemplars whose files are gone or changed, and return their rows by file.

    Their pixels are copied from the checkpoint into the pixel store.
    """
    if not run.results.checkpoint:
        return {}
    checkpoint = Checkpoint.load(run.folder / run.results.checkpoint, with_weights=False)
    exemplars = [catalog.train[index] for ids in checkpoint.exemplars for index in ids]
    lost = {
        photo.file: pixels.numpy()
        for photo, pixels in zip(exemplars, checkpoint.exemplar_pixels, strict=True)
        if photo.file not in stored or stored[photo.file].digest != photo.digest
    }
    return dict(zip(lost, open_store(framing_of(settings)).add_pixels(lost.values()), strict=True))


def check_energy_source(results: Results, meter: Meter | None, is_chosen: bool) -> None:
    """Refuse to continue with another energy source, or only warn if the user chose the meter.

    A run with mixed sources has no energy total. This can happen unasked: if a reboot makes RAPL
    unavailable, `--meter auto` picks another source.
    """
    earlier, now = results.energy_source, meter.source if meter else "none"
    if earlier in (None, now):
        return
    cause = f"the earlier tasks were metered with {earlier}, and the next would use {now}"
    if not is_chosen:
        raise InputError(
            f"There would be no energy total: {cause}.",
            f"Make {earlier} work again (see `recil doctor`), or give --meter to go on anyway.",
        )
    log.warning(f"there will be no energy total: {cause}")


def changed_conditions(results: Results, setup: Setup, verb: str) -> list[str]:
    """Return flags for the remaining tasks, such as "resumed with another host"."""
    first, now = results.environment, describe_environment(setup)
    precision = setup.settings.precision
    if precision == "bf16" and not has_bf16(setup.device):
        log.warning(
            f"the run is in bf16, which {setup.device} only emulates: --precision fp32 is faster"
        )
    changed = [
        f"{key} {now[key]}"
        for key in _COMPARED
        if key in now and first.get(key, now[key]) != now[key]
    ]
    flags = [f"{verb} with another {', '.join(changed)}"] if changed else []
    if precision != results.settings.get("precision", precision):
        flags.append(f"{verb} in {precision}")
    return flags
