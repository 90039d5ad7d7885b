"""Keeps MLflow up to date with a run, without ever delaying the run for long.

Each request runs in the background, and the run waits for it up to a time-out. An upload sends
whatever MLflow lacks, so the next one makes up for any that fails or is skipped.

MLflow is imported only when it is needed, since training works without it.
"""

import shlex
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import TypeVar

from recil.errors import InputError, RecilError
from recil.files import fingerprint
from recil.logs import log
from recil.runs.cache import RunCache
from recil.runs.folder import MODEL, POWER_LOG, RESULTS, Run
from recil.runs.link import Link, UploadResult, environment_link, mlflow_is_installed, sqlite_file

_CHECK_TIMEOUT_S = 5
# A healthy store takes less, so its upload does not run during the next task's metered window.
_TASK_TIMEOUT_S = 2
_LAST_TIMEOUT_S = 30
_SLOWEST_UPLOAD_BYTES_PER_S = 1e6
_INTERRUPTED_TIMEOUT_S = 3  # `docker stop` allows 10 s in all

_TOO_SLOW = "It is slow to answer."
_PUBLISHED = "published"  # an entry in the run's cache, whose key is the state last uploaded

Result = TypeVar("Result")


class Publisher:
    """Uploads one run as it proceeds, with one upload at a time."""

    def __init__(self) -> None:
        self._upload: Future[UploadResult] | None = None  # the latest
        self._is_behind = False

    def announce(self, run: Run) -> None:
        """Make a run appear in MLflow before its first task."""
        self.publish(run)

    def publish(self, run: Run) -> None:
        """Upload the run's progress, and wait briefly for that. Warn when MLflow falls behind."""
        if not self._can_publish(run):
            return
        fault = self._try_upload(run, _TASK_TIMEOUT_S)
        if fault and not self._is_behind:
            log.warning(f"MLflow is behind, and the upload will be retried: {fault}")
        self._is_behind = fault is not None

    def close(self, run: Run) -> None:
        """Publish the run's final state, or tell the user how to do that later."""
        if not self._can_publish(run):
            return
        timeout_s = _last_timeout_s(run)
        deadline_s = time.monotonic() + timeout_s
        if self._upload:
            wait([self._upload], timeout_s)

        fault = self._try_upload(run, deadline_s - time.monotonic())
        self._is_behind = fault is not None
        if fault:
            log.warning(
                f"MLflow does not have all of the run: {fault} The folder does. "
                f"Publish the rest with: recil sync {shlex.quote(str(run.folder))}"
            )
        else:
            _mark_published(run)

    def publish_job_record(self, run: Run) -> None:
        """Publish the little that was recorded after `close`, if that has reached the store."""
        if self._is_behind or not self._can_publish(run):
            return
        fault = self._try_upload(run, _INTERRUPTED_TIMEOUT_S)
        if fault is None:
            _mark_published(run)

    def _can_publish(self, run: Run) -> bool:
        return bool(run.results.mlflow) and mlflow_is_installed()

    def _try_upload(self, run: Run, timeout_s: float) -> str | None:
        """Upload the run. Return None if that succeeds within the time-out, and else the reason."""
        if earlier := self._upload:
            if not earlier.done():
                return _TOO_SLOW
            _collect(earlier, run)  # it may have succeeded after its time-out
        snapshot = Run(run.folder, run.results.model_copy(deep=True))  # the run goes on meanwhile
        self._upload = self._start_upload(snapshot)
        wait([self._upload], timeout_s)
        return _collect(self._upload, run)

    def _start_upload(self, run: Run) -> Future[UploadResult]:
        from recil.publishing.upload import upload  # loads MLflow
        from recil.runs.tracking.store import Store

        return in_background(lambda: upload(Store(run.results.mlflow or {}), run))


def link_for_new_run() -> Link | None:
    """Return where to publish a new run. An unreachable server only causes a warning."""
    if not mlflow_is_installed():
        log.warning("MLflow is not installed, so the results go to the folder only")
        return None
    link = environment_link()
    if fault := check_store(link):
        if sqlite_file(link["tracking_uri"]):
            raise InputError(fault.cause, fault.remedy)
        log.warning(f"{fault.cause} The run goes on, and is published when the store is back.")
    return link


def check_store(link: Link) -> RecilError | None:
    """Return why the store is unusable, or None. Raise `InputError` if waiting would not help."""
    from recil.runs.tracking.store import Store, StoreError  # loads MLflow

    uri = link["tracking_uri"]
    timeout_s = None if sqlite_file(uri) else _CHECK_TIMEOUT_S  # a new database takes seconds
    check = in_background(lambda: Store(link).experiment_id())
    try:
        check.result(timeout_s)
    except TimeoutError:
        return StoreError(
            f"The MLflow store {uri} did not answer within {_CHECK_TIMEOUT_S} s.",
            "Check that it is running, and check MLFLOW_TRACKING_URI.",
        )
    except StoreError as error:
        return error
    return None


def is_published(run: Run) -> bool:
    """Return whether the run was last uploaded as it is now, without loading MLflow."""
    return RunCache(run.folder).get(_PUBLISHED, _state_key(run)) is not None


def in_background(work: Callable[[], Result]) -> Future[Result]:
    """Run `work` on a daemon thread. Python would wait at exit for an executor's stuck thread."""
    future: Future[Result] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def _collect(upload: Future[UploadResult], run: Run) -> str | None:
    """Store MLflow's run id if the upload has succeeded. Otherwise return the reason."""
    if not upload.done():
        return _TOO_SLOW
    if error := upload.exception():
        return error.cause if isinstance(error, RecilError) else repr(error)

    uploaded = upload.result()
    results = run.results
    is_copy = uploaded.id != results.id
    if is_copy:
        log.warning(f"{run.folder} is a copy, so it gets the MLflow run {uploaded.link['run_id']}")
    if is_copy or uploaded.link != results.mlflow:
        results.mlflow = uploaded.link
        results.id = uploaded.id
        run.save()
    return None


def _last_timeout_s(run: Run) -> float:
    """Return how long to wait for a stopped run's upload, which includes its large files."""
    if run.results.status == "interrupted":
        return _INTERRUPTED_TIMEOUT_S
    # The model is uploaded twice: as an artifact, and as an MLflow model.
    files = [run.folder / MODEL, run.folder / MODEL, run.folder / POWER_LOG]
    size_bytes = sum(path.stat().st_size for path in files if path.exists())
    return _LAST_TIMEOUT_S + size_bytes / _SLOWEST_UPLOAD_BYTES_PER_S


def _mark_published(run: Run) -> None:
    RunCache(run.folder).put(_PUBLISHED, _state_key(run), b"")


def _state_key(run: Run) -> str:
    """Return text that changes whenever `results.json` or the SQLite store is written."""
    state = [run.folder, fingerprint(run.folder / RESULTS)]
    link = run.results.mlflow or {}
    if database := sqlite_file(link.get("tracking_uri", "")):
        state.append(fingerprint(database))
    return repr(state)
