"""The checks of `recil doctor`. Each makes the same calls as a run, so the two cannot disagree."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, suppress
from functools import partial

import torch

from recil.config.settings import RunRequest
from recil.data import invar100
from recil.data.catalog import build_catalog
from recil.data.held_out import load_held_out
from recil.data.ingestion import ingest
from recil.data.inputs import check_joint_updates, check_memory
from recil.data.pixel_cap import using_pixels
from recil.doctor.gpu_trial import try_gpu
from recil.energy.baseline import stored_baseline
from recil.energy.estimate import stored_calibration
from recil.energy.meter import MeterError
from recil.energy.sources import meaning_of, open_meter, using_alone
from recil.errors import InputError, RecilError
from recil.host import free_bytes, home_folder
from recil.publishing.publisher import store_fault
from recil.reports.check_result import CheckResult
from recil.runs.folder import require_unused
from recil.runs.link import environment_link, mlflow_is_installed, sqlite_file
from recil.training.device import choose_device, gpu_uuid, start_device
from recil.training.engine import has_bf16
from recil.training.method_lookup import find_method

# The space that a small run needs, and that DER's checkpoints and model need in profile `paper`.
_LEAST_FREE_BYTES, _AMPLE_FREE_BYTES = 0.5e9, 5e9

# Takes whether a GPU is needed. Returns a description of the Docker image, or raises `InputError`.
ImageCheck = Callable[[bool], str]
_Check = Callable[[RunRequest], Iterator[CheckResult]]


def examine(settings: RunRequest, describe_image: ImageCheck) -> Iterator[tuple[str, CheckResult]]:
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


def examine_gpu(settings: RunRequest) -> Iterator[tuple[str, CheckResult]]:
    return _findings({"gpu": lambda settings: try_gpu(settings.device)}, settings)


def _findings(
    checks: Mapping[str, _Check], settings: RunRequest
) -> Iterator[tuple[str, CheckResult]]:
    for topic, check in checks.items():
        try:
            for finding in check(settings):
                yield topic, finding
        except RecilError as error:
            yield topic, CheckResult("fault", error.cause, error.remedy)


def _device(settings: RunRequest) -> Iterator[CheckResult]:
    device = start_device(choose_device(settings.device))
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else "the CPU"
    bf16 = "with" if has_bf16(device) else "without"
    threads = torch.get_num_threads()
    yield CheckResult("ok", f"{name}, {bf16} bf16, {threads} threads, torch {torch.__version__}")


def _docker(describe_image: ImageCheck, settings: RunRequest) -> Iterator[CheckResult]:
    if "RECIL_CONTAINER" in os.environ:
        yield CheckResult("ok", "this is the container")
        return
    try:
        yield CheckResult("ok", describe_image(settings.device != "cpu"))
    except InputError as error:
        yield CheckResult(
            "warning", f"{error.cause} Only runs in a container need it.", error.remedy
        )


def _meter(settings: RunRequest) -> Iterator[CheckResult]:
    uuid = None
    with suppress(InputError):  # the device check has already reported it
        uuid = gpu_uuid(choose_device(settings.device))
    remarks: list[str] = []
    meter = open_meter(settings.meter, uuid, remarks.append)
    if meter is None:
        yield CheckResult("ok", "none, so there will be no energy figures")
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
        yield CheckResult("warning", text, f"Give --meter a plug's URL{fit}.")
    else:
        yield CheckResult("ok", text)
    yield from (CheckResult("warning", remark) for remark in remarks)
    if meter.caveat:
        yield CheckResult("warning", *meter.caveat)
    if baseline and not baseline.is_steady:
        yield CheckResult(
            "warning", "that baseline was not steady", "Run `recil baseline` when idle."
        )


def _store(settings: RunRequest) -> Iterator[CheckResult]:
    if not mlflow_is_installed():
        yield CheckResult(
            "warning", "MLflow is not installed", "To compare runs: pip install mlflow"
        )
        return
    link = environment_link()
    database = sqlite_file(link["tracking_uri"])
    if database and not os.access(next(up for up in database.parents if up.exists()), os.W_OK):
        raise InputError(
            f"Cannot write to {database.parent}.",
            "Start in a folder that you may write to, or set MLFLOW_TRACKING_URI.",
        )
    if database and not database.exists():
        yield CheckResult("ok", f"{database} will be made by the first run")
    elif fault := store_fault(link):
        yield CheckResult("fault" if database else "warning", fault.cause, fault.remedy)
    else:
        yield CheckResult("ok", link["tracking_uri"])


def _data(settings: RunRequest) -> Iterator[CheckResult]:
    archive = invar100.INVAR100
    if settings.data == "invar100" and not archive.path.exists():
        home_folder("downloads")
        invar100.require_space(archive)
        yield CheckResult(
            "ok", f"InVar-100 will be downloaded: {archive.missing_bytes / 1e9:.1f} GB"
        )
        return
    with using_pixels():
        yield from _photos(settings)


def _photos(settings: RunRequest) -> Iterator[CheckResult]:
    catalog = build_catalog(settings)
    settings = catalog.settled(settings)
    check_joint_updates(settings, len(catalog.increments))
    if find_method(settings.method).keeps_exemplars:
        check_memory(settings, len(catalog.classes))
    catalog, rows = ingest(catalog, settings)
    yield from (CheckResult("ok", note) for note in catalog.notes)
    yield from (CheckResult("warning", warning) for warning in catalog.warnings)
    if settings.test:
        test = load_held_out("test", settings, catalog, rows)
        yield CheckResult("ok", f"{len(test.photos):,} test photos")
        yield from (CheckResult("warning", warning) for warning in test.warnings)


def _disk(settings: RunRequest) -> Iterator[CheckResult]:
    if settings.out:
        require_unused(settings.out)
    folder = settings.out or home_folder("runs")
    free = free_bytes(folder)
    text = f"{free / 1e9:.1f} GB free for {folder}"
    if free >= _AMPLE_FREE_BYTES:
        yield CheckResult("ok", text)
    else:
        remedy = "Make room, or set RECIL_HOME or --out to a folder on a larger disk."
        yield CheckResult("fault" if free < _LEAST_FREE_BYTES else "warning", text, remedy)
