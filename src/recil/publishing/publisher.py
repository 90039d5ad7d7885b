"""Keeps MLflow up to date with a run, without ever delaying the run for long.

This module imports MLflow only when it is needed, since training works without it.
"""

import shlex
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import TYPE_CHECKING, TypeVar

from recil.errors import InputError, RecilError
from recil.files import fingerprint
from recil.logs import log
from recil.runs.cache import RunCache
from recil.runs.folder import MODEL, POWER_LOG, RESULTS, Run
from recil.runs.link import Link, environment_link, mlflow_is_installed, sqlite_file

if TYPE_CHECKING:
    from recil.publishing.upload import Uploaded

_CHECK_TIMEOUT_S = 5
# Wait this long for an upload, so that it does not run during the next task's metered window.
_TASK_TIMEOUT_S = 2
_LAST_TIMEOUT_S = 30
_SLOWEST_UPLOAD_BYTES_PER_S = 1e6
# `docker stop` allows 10 s in all.
_INTERRUPTED_TIMEOUT_S = 3
_PUBLISHED = "published"
Result = TypeVar("Result")


def new_link() -> Link | None:
    """Return where to publish a new run. An unreachable server only causes a warning."""
    if not mlflow_is_installed():
        log.warning("MLflow is not installed, so the results go to the folder only")
        return None
    link = environment_link()
    if fault := store_fault(link):
        if sqlite_file(link["tracking_uri"]):
            raise InputError(fault.cause, fault.remedy)
        log.warning(f"{fault.cause} The run goes on, and is published when the store is back.")
    return link


def store_fault(link: Link) -> RecilError | None:
    """Return why the store is unusable, or None. Raise `InputError` if waiting would not help."""
    from recil.runs.tracking.store import Store, StoreError

    uri = link["tracking_uri"]
    try:
        # SQLite has no time-out, since creating a new database takes seconds.
        in_background(lambda: Store(link).experiment_id()).result(
            None if sqlite_file(uri) else _CHECK_TIMEOUT_S
        )
    except TimeoutError:
        return StoreError(
            f"The MLflow store {uri} did not answer within {_CHECK_TIMEOUT_S} s.",
            "Check that it is running, and check MLFLOW_TRACKING_URI.",
        )
    except StoreError as error:
        return error
    return None


class Publisher:
    def __init__(self) -> None:
        self._upload: Future[Uploaded] | None = None
        self._is_prompt = True  # whether the last upload succeeded within the time-out

    def publish(self, run: Run) -> None:
        """Start an upload, and wait briefly for it unless the last one was slow or failed."""
        if not self._can_publish(run) or (self._upload and not self._upload.done()):
            return
        if self._upload:
            self._note_outcome(run)
        if not self._is_prompt:
            self._start(run, timeout_s=0)
        elif fault := self._start(run, _TASK_TIMEOUT_S):
            log.warning(f"MLflow is behind, and the upload will be retried: {fault}")

    def close(self, run: Run) -> None:
        """Publish the run's final state, or tell the user how to do that later."""
        if not self._can_publish(run):
            return
        if run.results.status == "interrupted":
            timeout_s: float = _INTERRUPTED_TIMEOUT_S
        else:
            # The model is uploaded twice: as an artifact, and as an MLflow model.
            files = [run.folder / name for name in (MODEL, MODEL, POWER_LOG)]
            size_bytes = sum(path.stat().st_size for path in files if path.exists())
            timeout_s = _LAST_TIMEOUT_S + size_bytes / _SLOWEST_UPLOAD_BYTES_PER_S
        deadline_s = time.monotonic() + timeout_s
        if self._upload:
            wait([self._upload], timeout_s)
        if self._upload is None or self._upload.done():
            fault = self._start(run, deadline_s - time.monotonic())
        else:
            fault = self._note_outcome(run)
        if fault:
            log.warning(
                f"MLflow does not have all of the run: {fault} The folder does. "
                f"Publish the rest with: recil sync {shlex.quote(str(run.folder))}"
            )
        else:
            RunCache(run.folder).put(_PUBLISHED, _state(run), b"")

    def add_to_closed(self, run: Run) -> None:
        """Publish the little that was recorded after `close`, if that has reached the store."""
        upload = self._upload
        is_closed = upload and upload.done() and not upload.exception()
        if is_closed and not self._start(run, _INTERRUPTED_TIMEOUT_S):
            RunCache(run.folder).put(_PUBLISHED, _state(run), b"")

    def _can_publish(self, run: Run) -> bool:
        return bool(run.results.mlflow) and mlflow_is_installed()

    def _start(self, run: Run, timeout_s: float) -> str | None:
        from recil.publishing.upload import upload
        from recil.runs.tracking.store import Store

        snapshot = Run(run.folder, run.results.model_copy(deep=True))

        def timed_upload() -> "Uploaded":
            started_s, self._is_prompt = time.monotonic(), False
            uploaded = upload(Store(snapshot.results.mlflow or {}), snapshot)
            self._is_prompt = time.monotonic() - started_s < _TASK_TIMEOUT_S
            return uploaded

        self._upload = in_background(timed_upload)
        wait([self._upload], timeout_s)
        return self._note_outcome(run)

    def _note_outcome(self, run: Run) -> str | None:
        """Store MLflow's run id if the upload has succeeded. Otherwise return the reason."""
        assert self._upload and run.results.mlflow
        if not self._upload.done():
            return "It is slow to answer."
        if error := self._upload.exception():
            return error.cause if isinstance(error, RecilError) else repr(error)
        link, own_id, *_ = self._upload.result()
        if (link, own_id) != (run.results.mlflow, run.results.id):
            if own_id != run.results.id:
                log.warning(f"{run.folder} is a copy, so it gets the MLflow run {link['run_id']}")
            run.results.mlflow, run.results.id = link, own_id
            run.save()
        return None


def _state(run: Run) -> str:
    """Return text that changes with the record's file, even by a restore, and with a database."""
    database = sqlite_file((run.results.mlflow or {}).get("tracking_uri", ""))
    files = (run.folder / RESULTS, *filter(None, [database]))
    return repr([run.folder, *map(fingerprint, files)])


def is_published(run: Run) -> bool:
    """Return whether the run was last uploaded as it is now, without loading MLflow."""
    return RunCache(run.folder).get(_PUBLISHED, _state(run)) is not None


def in_background(work: Callable[[], Result]) -> "Future[Result]":
    """Run `work` on a daemon thread, since an executor's threads would keep the process alive."""
    future: Future[Result] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future
