"""The checks of `recil doctor`. Each makes the same calls as a run, so the two cannot disagree.

A check yields its results one by one. If it raises `RecilError`, that is reported as a fault.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path

import torch

from recil.config.settings import RunRequest
from recil.data import benchmarks, invar100
from recil.data.held_out import load_held_out
from recil.data.ingestion import ingest
from recil.data.inputs import check_joint_updates, check_memory
from recil.data.listing import build_catalog
from recil.data.pixel_cap import using_pixels
from recil.doctor.gpu_trial import check_gpu
from recil.energy.baseline import stored_baseline
from recil.energy.estimate import stored_calibration
from recil.energy.meter import Meter, MeterError
from recil.energy.sources import describe_source, locking_meter, open_meter
from recil.errors import InputError, RecilError
from recil.host import free_bytes, home_folder
from recil.publishing.publisher import check_store
from recil.reports.check_result import CheckResult
from recil.runs.folder import require_unused
from recil.runs.link import environment_link, mlflow_is_installed, sqlite_file
from recil.training.device import choose_device, gpu_uuids, start_device
from recil.training.engine import has_bf16
from recil.training.method_lookup import find_method

# The space that a small run needs.
_MIN_FREE_BYTES = 0.5e9
# The space that DER's checkpoints and model need in the profile `paper`.
_AMPLE_FREE_BYTES = 5e9

# Takes whether a GPU is needed. Returns a description of the Docker image, or raises `InputError`.
ImageCheck = Callable[[bool], str]


def run_checks(
    settings: RunRequest, describe_image: ImageCheck
) -> Iterator[tuple[str, CheckResult]]:
    """Check all that a run needs, and yield each result with its topic as soon as it is known."""
    yield from _run_check("device", _check_device(settings))
    yield from _run_check("docker", _check_docker(settings, describe_image))
    yield from _run_check("meter", _check_meter(settings))
    yield from _run_check("store", _check_store())
    yield from _run_check("data", _check_data(settings))
    yield from _run_check("disk", _check_disk(settings))


def run_gpu_checks(settings: RunRequest) -> Iterator[tuple[str, CheckResult]]:
    """Test the GPU with small runs, and yield each result with its topic."""
    return _run_check("gpu", check_gpu(settings.device))


def _run_check(topic: str, check: Iterator[CheckResult]) -> Iterator[tuple[str, CheckResult]]:
    try:
        for result in check:
            yield topic, result
    except RecilError as error:
        yield topic, CheckResult("fault", error.cause, error.remedy)


def _check_device(settings: RunRequest) -> Iterator[CheckResult]:
    device = start_device(choose_device(settings.device))
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else "the CPU"
    bf16 = "with bf16" if has_bf16(device) else "without bf16"
    threads = torch.get_num_threads()
    yield CheckResult("ok", f"{name}, {bf16}, {threads} threads, torch {torch.__version__}")


def _check_docker(settings: RunRequest, describe_image: ImageCheck) -> Iterator[CheckResult]:
    if "RECIL_CONTAINER" in os.environ:
        yield CheckResult("ok", "this is the container")
        return
    try:
        yield CheckResult("ok", describe_image(settings.device != "cpu"))
    except InputError as error:
        text = f"{error.cause} Only runs in a container need it."
        yield CheckResult("warning", text, error.remedy)


def _check_meter(settings: RunRequest) -> Iterator[CheckResult]:
    try:
        uuids = gpu_uuids(choose_device(settings.device))
    except InputError:  # the device check has already reported it
        uuids = ()

    warnings: list[str] = []
    meter = open_meter(settings.meter, uuids, notify=warnings.append)
    if meter is None:
        yield CheckResult("ok", "none, so there will be no energy figures")
        return
    with closing(meter), locking_meter(meter, "recil doctor", warn=warnings.append):
        reading = _describe_reading(meter)

    text = f"{meter.source} ({describe_source(meter.source)}): {reading}"
    baseline = stored_baseline(meter)
    if baseline:
        text += f", and a stored baseline of {baseline.watts:.1f} W"
    if meter.source != "estimate":
        yield CheckResult("ok", text)
    elif stored_calibration():
        yield CheckResult("warning", text, "Give --meter a plug's URL.")
    else:
        remedy = "Give --meter a plug's URL, or fit it: `recil calibrate`."
        yield CheckResult("warning", text, remedy)

    for warning in warnings:
        yield CheckResult("warning", warning)
    if meter.caveat:
        yield CheckResult("warning", meter.caveat.text, meter.caveat.remedy)
    if baseline and not baseline.is_steady:
        remedy = "Run `recil baseline` when idle."
        yield CheckResult("warning", "that baseline was not steady", remedy)


def _describe_reading(meter: Meter) -> str:
    try:
        return f"{meter.read().power_w:.1f} W"
    except MeterError:
        return "no reading just now"


def _check_store() -> Iterator[CheckResult]:
    if not mlflow_is_installed():
        remedy = "To compare runs: pip install mlflow"
        yield CheckResult("warning", "MLflow is not installed", remedy)
        return

    link = environment_link()
    database = sqlite_file(link["tracking_uri"])
    if database and not _is_writable(database.parent):
        raise InputError(
            f"Cannot write to {database.parent}.",
            "Start in a folder that you may write to, or set MLFLOW_TRACKING_URI.",
        )
    if database and not database.exists():
        yield CheckResult("ok", f"{database} will be made by the first run")
    elif fault := check_store(link):
        # A run does not need its server, since it can be uploaded later.
        yield CheckResult("fault" if database else "warning", fault.cause, fault.remedy)
    else:
        yield CheckResult("ok", link["tracking_uri"])


def _is_writable(folder: Path) -> bool:
    """Return whether files can be made in a folder, which need not exist yet."""
    for ancestor in (folder, *folder.parents):
        if ancestor.exists():
            return os.access(ancestor, os.W_OK)
    return False


def _check_data(settings: RunRequest) -> Iterator[CheckResult]:
    archive = invar100.INVAR100
    if settings.data == "invar100" and not archive.path.exists():
        home_folder("downloads")  # raises an error if the folder cannot be made
        invar100.require_space(archive)
        download_gb = archive.missing_bytes / 1e9
        yield CheckResult("ok", f"InVar-100 will be downloaded: {download_gb:.1f} GB")
        return
    if benchmarks.is_to_be_downloaded(settings.data, settings.data_root):
        yield CheckResult("ok", f"{settings.data} will be downloaded to {home_folder('downloads')}")
        return
    with using_pixels():
        yield from _check_photos(settings)


def _check_photos(settings: RunRequest) -> Iterator[CheckResult]:
    catalog = build_catalog(settings)
    settings = catalog.with_bit_depth(settings)
    check_joint_updates(settings, len(catalog.increments))
    if find_method(settings.method).keeps_exemplars:
        check_memory(settings, len(catalog.method_labels))

    catalog, rows = ingest(catalog, settings)
    for note in catalog.notes:
        yield CheckResult("ok", note)
    for warning in catalog.warnings:
        yield CheckResult("warning", warning)

    if settings.test:
        test = load_held_out("test", settings, catalog, rows)
        yield CheckResult("ok", f"{len(test.photos):,} test photos")
        for warning in test.warnings:
            yield CheckResult("warning", warning)


def _check_disk(settings: RunRequest) -> Iterator[CheckResult]:
    if settings.out:
        require_unused(settings.out)
    folder = settings.out or home_folder("runs")
    available_bytes = free_bytes(folder)

    text = f"{available_bytes / 1e9:.1f} GB free for {folder}"
    remedy = "Make room, or set RECIL_HOME or --out to a folder on a larger disk."
    if available_bytes < _MIN_FREE_BYTES:
        yield CheckResult("fault", text, remedy)
    elif available_bytes < _AMPLE_FREE_BYTES:
        yield CheckResult("warning", text, remedy)
    else:
        yield CheckResult("ok", text)
