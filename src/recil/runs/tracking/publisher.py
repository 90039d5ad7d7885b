"""Keeps MLflow up to date with a run, without ever holding the run up for long.

This module imports MLflow only when it is needed, since training works without it.
"""

import shlex
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import TYPE_CHECKING, TypeVar

from recil.runs.folder import MODEL, POWER_LOG, Run
from recil.runs.tracking.link import Link, environment_link, mlflow_is_installed, sqlite_file
from recil.support.errors import InputError, RecilError
from recil.support.logs import log

if TYPE_CHECKING:
    from recil.runs.tracking.upload import Uploaded

_CHECK_TIMEOUT_S = 5
# A store that answers within this time is waited for, so that logging stays out of the window.
_TASK_TIMEOUT_S = 2
_LAST_TIMEOUT_S = 30
_SLOWEST_UPLOAD_BYTES_PER_S = 1e6
# `docker stop` allows 10 s in all.
_INTERRUPTED_TIMEOUT_S = 3
Result = TypeVar("Result")


def new_link() -> Link | None:
    """Where to publish a new run. A server that is away is no reason not to start."""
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
    """Why the store cannot be used just now. Raises `InputError` if waiting would not help."""
    from recil.runs.tracking.store import Store, StoreError

    uri = link["tracking_uri"]
    try:
        # A new database takes seconds to make.
        in_background(lambda: Store(link).experiment_id()).result(
            None if sqlite_file(uri) else _CHECK_TIMEOUT_S
        )
    except TimeoutError:
        return StoreError(
            f"The MLflow store {uri} did not answer within {_CHECK_TIMEOUT_S} s.",
            "Check that it runs, and MLFLOW_TRACKING_URI.",
        )
    except StoreError as error:
        return error
    return None


class Publisher:
    def __init__(self) -> None:
        self._upload: Future[Uploaded] | None = None
        self._is_prompt = True  # whether the last upload succeeded, and soon

    def publish(self, run: Run) -> None:
        """A store that has been slow or away is not waited for, until it is prompt again."""
        if not self._is_due(run) or (self._upload and not self._upload.done()):
            return
        if self._upload:
            self._note_outcome(run)
        if not self._is_prompt:
            self._start(run, timeout_s=0)
        elif fault := self._start(run, _TASK_TIMEOUT_S):
            log.warning(f"MLflow is behind, and will be caught up: {fault}")

    def close(self, run: Run) -> None:
        """Publish the run as it has ended, or say how to do that later."""
        if not self._is_due(run):
            return
        if run.results.status == "interrupted":
            timeout_s: float = _INTERRUPTED_TIMEOUT_S
        else:
            files = [
                run.folder / name for name in (MODEL, MODEL, POWER_LOG)
            ]  # file and MLflow model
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

    def _is_due(self, run: Run) -> bool:
        return bool(run.results.mlflow) and mlflow_is_installed()

    def _start(self, run: Run, timeout_s: float) -> str | None:
        from recil.runs.tracking.store import Store
        from recil.runs.tracking.upload import upload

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
        """Take MLflow's id from an upload that has succeeded, or say why it has not."""
        assert self._upload and run.results.mlflow
        if not self._upload.done():
            return "It is slow to answer."
        if error := self._upload.exception():
            return error.cause if isinstance(error, RecilError) else repr(error)
        run.results.mlflow["run_id"] = self._upload.result().run_id
        return None


def in_background(work: Callable[[], Result]) -> "Future[Result]":
    """On a daemon thread. An executor's threads would keep the process alive."""
    future: Future[Result] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future
