"""The checks of `recil doctor`. Each makes the same calls as a run, so the two cannot disagree."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, suppress
from functools import partial

import torch

from recil.config.settings import Settings
from recil.data import invar100
from recil.data.catalog import build_catalog
from recil.data.held_out import load_held_out
from recil.data.ingestion import ingest
from recil.data.pixel_cap import using_pixels
from recil.energy.baseline import stored_baseline
from recil.energy.estimate import stored_calibration
from recil.energy.meter import MeterError
from recil.energy.sources import meaning_of, open_meter, using_alone
from recil.experiment.inputs import check_sequence
from recil.experiment.method_lookup import find_method
from recil.runs.claim import require_unused
from recil.runs.tracking.link import environment_link, mlflow_is_installed, sqlite_file
from recil.runs.tracking.publisher import store_fault
from recil.support.errors import InputError, RecilError
from recil.support.host import free_bytes, home_folder
from recil.training.device import choose_device, gpu_uuid, start_device
from recil.training.engine import has_bf16
from recil.workflows.doctor.finding import Finding
from recil.workflows.doctor.gpu_trial import try_gpu

# The space that a small run needs, and that DER's checkpoints and model need in profile `paper`.
_LEAST_FREE_BYTES, _AMPLE_FREE_BYTES = 0.5e9, 5e9

# Takes whether a GPU is needed. Returns a description of the Docker image, or raises `InputError`.
ImageCheck = Callable[[bool], str]
_Check = Callable[[Settings], Iterator[Finding]]


def examine(settings: Settings, describe_image: ImageCheck) -> Iterator[tuple[str, Finding]]:
    """Run the checks, and yield each finding with its topic as soon as it is known."""
    checks: dict[str, _Check] = {
        "device": _device,
        "docker": partial(_docker, describe_image),
        "meter": _meter,
        "store": _store,
        "data": _data,
        "disk": _disk,
    }
    return _findings(checks, settings)


def examine_gpu(settings: Settings) -> Iterator[tuple[str, Finding]]:
    return _findings({"gpu": lambda settings: try_gpu(settings.device)}, settings)


def _findings(checks: Mapping[str, _Check], settings: Settings) -> Iterator[tuple[str, Finding]]:
    for topic, check in checks.items():
        try:
            for finding in check(settings):
                yield topic, finding
        except RecilError as error:
            yield topic, Finding("fault", error.cause, error.remedy)


def _device(settings: Settings) -> Iterator[Finding]:
    device = start_device(choose_device(settings.device))
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else "the CPU"
    bf16 = "with" if has_bf16(device) else "without"
    threads = torch.get_num_threads()
    yield Finding("ok", f"{name}, {bf16} bf16, {threads} threads, torch {torch.__version__}")


def _docker(describe_image: ImageCheck, settings: Settings) -> Iterator[Finding]:
    if "RECIL_CONTAINER" in os.environ:
        yield Finding("ok", "this is the container")
        return
    try:
        yield Finding("ok", describe_image(settings.device != "cpu"))
    except InputError as error:
        yield Finding("warning", f"{error.cause} Only runs in a container need it.", error.remedy)


def _meter(settings: Settings) -> Iterator[Finding]:
    uuid = None
    with suppress(InputError):  # the device check has already reported it
        uuid = gpu_uuid(choose_device(settings.device))
    remarks: list[str] = []
    meter = open_meter(settings.meter, uuid, remarks.append)
    if meter is None:
        yield Finding("ok", "none, so there will be no energy figures")
        return
    with closing(meter), using_alone(meter, "recil doctor", remarks.append):
        reading = "no reading just now"
        with suppress(MeterError):
            reading = f"{meter.read().power_w:.1f} W"
    text = f"{meter.source} ({meaning_of(meter.source)}): {reading}"
    if baseline := stored_baseline(meter):
        text += f", and a stored baseline of {baseline.watts:.1f} W"
    if meter.source == "estimate":
        fit = "" if stored_calibration() else ", or fit it: `recil calibrate`"
        yield Finding("warning", text, f"Give --meter a plug's URL{fit}.")
    else:
        yield Finding("ok", text)
    yield from (Finding("warning", remark) for remark in remarks)
    if meter.caveat:
        yield Finding("warning", *meter.caveat)
    if baseline and not baseline.is_steady:
        yield Finding("warning", "that baseline was not steady", "Run `recil baseline` when idle.")


def _store(settings: Settings) -> Iterator[Finding]:
    if not mlflow_is_installed():
        yield Finding("warning", "MLflow is not installed", "To compare runs: pip install mlflow")
        return
    link = environment_link()
    database = sqlite_file(link["tracking_uri"])
    if database and not os.access(next(up for up in database.parents if up.exists()), os.W_OK):
        raise InputError(
            f"Cannot write to {database.parent}.",
            "Start in a folder that you may write to, or set MLFLOW_TRACKING_URI.",
        )
    if database and not database.exists():
        yield Finding("ok", f"{database} will be made by the first run")
    elif fault := store_fault(link):
        yield Finding("fault" if database else "warning", fault.cause, fault.remedy)
    else:
        yield Finding("ok", link["tracking_uri"])


def _data(settings: Settings) -> Iterator[Finding]:
    archive = invar100.INVAR100
    if settings.data == "invar100" and not archive.path.exists():
        home_folder("downloads")
        invar100.require_space(archive)
        yield Finding("ok", f"InVar-100 will be downloaded: {archive.missing_bytes / 1e9:.1f} GB")
        return
    with using_pixels():
        yield from _photos(settings)


def _photos(settings: Settings) -> Iterator[Finding]:
    catalog = build_catalog(settings)
    settings = catalog.settled(settings)
    check_sequence(settings, catalog, find_method(settings.method).keeps_exemplars)
    catalog, rows = ingest(catalog, settings)
    yield from (Finding("ok", note) for note in catalog.notes)
    yield from (Finding("warning", warning) for warning in catalog.warnings)
    if settings.test:
        test = load_held_out("test", settings, catalog, rows)
        yield Finding("ok", f"{len(test.photos):,} test photos")
        yield from (Finding("warning", warning) for warning in test.warnings)


def _disk(settings: Settings) -> Iterator[Finding]:
    if settings.out:
        require_unused(settings.out)
    folder = settings.out or home_folder("runs")
    free = free_bytes(folder)
    text = f"{free / 1e9:.1f} GB free for {folder}"
    if free >= _AMPLE_FREE_BYTES:
        yield Finding("ok", text)
    else:
        remedy = "Make room, or set RECIL_HOME or --out to a folder on a larger disk."
        yield Finding("fault" if free < _LEAST_FREE_BYTES else "warning", text, remedy)
