"""Publishes a tracked run from a helper process, which runs `python -m recil.publishing.helper`.

In the user's process, importing MLflow would close their logging handlers, and using it would set
environment variables and compete with their training for Python's lock.
"""

import json
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import Future, wait
from contextlib import suppress
from typing import Any

from recil.errors import RecilError
from recil.publishing.publisher import Publisher, in_background
from recil.runs.folder import Run
from recil.runs.link import UploadResult

# The helper imports MLflow and may create a database, which must end before the next window.
_START_TIMEOUT_S = 60
_MIN_PERIOD_S = 60  # between uploads beside training. One takes a tenth of a second of one core


class IsolatedPublisher(Publisher):
    """Uploads a run through a helper process, which starts at the first upload.

    Args:
        tracking_uri: The store, with its password if it has one.
        beside_training: Whether the next task is under way during an upload, as in a program that
            cannot be made to wait. The helper then starts before the first task, and uploads so
            seldom that it adds no measurable energy.
    """

    def __init__(self, tracking_uri: str, beside_training: bool) -> None:
        super().__init__()
        self._tracking_uri = tracking_uri
        self._beside_training = beside_training
        self._helper: subprocess.Popen[bytes] | None = None
        self._one_at_a_time = threading.Lock()
        self._uploaded_s = time.monotonic()

    def announce(self, run: Run) -> None:
        if self._beside_training:
            super().publish(run)

    def publish(self, run: Run) -> None:
        if not self._beside_training or time.monotonic() > self._uploaded_s + _MIN_PERIOD_S:
            super().publish(run)

    def stop(self) -> None:
        """End the helper."""
        if self._helper:
            self._helper.kill()
            self._helper.wait()

    def _start_upload(self, run: Run) -> Future[UploadResult]:
        if self._helper is None:
            wait([in_background(lambda: self._start_helper(run))], _START_TIMEOUT_S)
        self._uploaded_s = time.monotonic()
        return in_background(lambda: self._upload_with_helper(run))

    def _start_helper(self, run: Run) -> None:
        # With -P, no file in the current folder can shadow a library. In a session of its own,
        # the helper outlasts a Ctrl-C. It ends when its input closes, as it does after a kill.
        self._helper = subprocess.Popen(
            [sys.executable, "-P", "-m", "recil.publishing.helper"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | {"MLFLOW_TRACKING_URI": self._tracking_uri},
            start_new_session=True,
        )
        self._ask({"link": run.results.mlflow})

    def _upload_with_helper(self, run: Run) -> UploadResult:
        reply = self._ask({"folder": str(run.folder), "results": run.results.as_json()})
        if "fault" in reply:
            raise RecilError(reply["fault"], remedy="")
        return UploadResult(**reply)

    def _ask(self, request: dict[str, object]) -> Any:
        """Send the helper a line of JSON, and return its reply."""
        helper = self._helper
        assert helper and helper.stdin and helper.stdout
        with self._one_at_a_time, suppress(OSError, ValueError):
            helper.stdin.write(json.dumps(request).encode() + b"\n")
            helper.stdin.flush()
            return json.loads(helper.stdout.readline())
        return {"fault": "The process that publishes to it has ended."}
