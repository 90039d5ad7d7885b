"""Runs the station's updates and rollbacks one after another, each in a subprocess.

That keeps the station's memory small, and it goes on answering if a job fails.
"""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from recil.energy.baseline import Baseline
from recil.station.power import PowerMonitor
from recil.station.station import StationService

JobKind = Literal["update", "rollback"]

_WORKER_MODULE = "recil.station.worker"
_IDLE_WORKER_TIMEOUT_S = 600
_REMEMBERED_JOBS = 100


class PartChanges(BaseModel):
    """What an update is to change besides learning the photos."""

    model_config = ConfigDict(strict=True, extra="forbid")

    rename: dict[str, str] = Field(default={}, description="the new name, by the present one")
    merge: dict[str, str] = Field(
        default={}, description="the part that takes its photos, by a part's name"
    )
    retire: list[str] = []
    restore: list[str] = []


class JobRequest(BaseModel):
    """What the worker process reads from its standard input."""

    folder: Path
    kind: JobKind
    to: int | None = None  # the task that a rollback deploys
    changes: PartChanges = PartChanges()
    meter: str | None = None
    baseline: Baseline | None = None
    known_classes: list[str] = []  # those that the station answers now


class JobOutcome(BaseModel):
    """What the worker process writes to its standard output."""

    state: Literal["working", "deployed", "held_back", "unchanged", "failed"]
    headline: str = Field(description="for the operator")
    lines: list[str] = []
    needs_attention: bool = Field(default=False, description="whether a part is not known well")
    for_engineer: list[str] = []


class JobStatus(JobOutcome):
    number: int


class JobQueue:
    """Numbers the jobs, runs them in turn, and remembers their outcomes. It is thread-safe."""

    def __init__(self, station: StationService, power: PowerMonitor) -> None:
        self._station = station
        self._power = power
        self._executor = ThreadPoolExecutor(max_workers=1)
        self._lock = threading.RLock()
        self._outcomes: dict[int, JobOutcome] = {}
        self._waiting_numbers: dict[str, int] = {}  # by the request, as JSON
        self._idle_worker: subprocess.Popen[str] | None = None
        self._idle_timer = threading.Timer(0, self._stop_idle_worker)

    def prepare(self) -> None:
        """Start the next job's worker now, so that it has loaded its libraries by then."""
        with self._lock:
            self._idle_worker = self._take_worker()
            self._idle_timer = threading.Timer(_IDLE_WORKER_TIMEOUT_S, self._stop_idle_worker)
            self._idle_timer.daemon = True
            self._idle_timer.start()

    def start(self, request: JobRequest) -> JobStatus:
        """Queue a job, unless the same one is still waiting for its turn."""
        with self._lock:
            number = self._waiting_numbers.get(request.model_dump_json())
            if number is None:
                number = self._enqueue(request)
            return JobStatus(number=number, **dict(self._outcomes[number]))

    def status(self, number: int) -> JobStatus | None:
        outcome = self._outcomes.get(number)
        return JobStatus(number=number, **dict(outcome)) if outcome else None

    def close(self) -> None:
        """Drop the waiting jobs, and wait for the one that is running."""
        self._executor.shutdown(cancel_futures=True)
        self._stop_idle_worker()

    def _enqueue(self, request: JobRequest) -> int:
        number = 1 + max(self._outcomes, default=0)
        headline = "Learning…" if request.kind == "update" else "Changing the version…"
        self._waiting_numbers[request.model_dump_json()] = number
        self._outcomes[number] = JobOutcome(state="working", headline=headline)
        self._outcomes.pop(number - _REMEMBERED_JOBS, None)
        self._executor.submit(self._run, number, request)
        return number

    def _run(self, number: int, request: JobRequest) -> None:
        outcome = JobOutcome(state="failed", headline="That did not work. Call your engineer.")
        try:
            with self._lock:
                del self._waiting_numbers[request.model_dump_json()]
                worker = self._take_worker()

            request.meter = self._power.working_meter
            request.baseline = self._power.baseline()
            request.known_classes = self._station.current().model.classes
            self._power.is_updating = True

            with worker:
                assert worker.stdin and worker.stdout
                worker.stdin.write(request.model_dump_json())
                worker.stdin.close()
                with suppress(ValueError):  # it was killed, or has printed a traceback
                    outcome = JobOutcome.model_validate_json(worker.stdout.readline())
                # Show the outcome now. The worker goes on to draw plots and to upload the run.
                self._outcomes[number] = outcome
        finally:
            self._outcomes[number] = outcome
            self._power.is_updating = False

    def _take_worker(self) -> "subprocess.Popen[str]":
        """Return the worker that `prepare` has started, or else start one."""
        self._idle_timer.cancel()
        worker = self._idle_worker
        self._idle_worker = None
        if worker and worker.poll() is None:
            return worker
        return subprocess.Popen(
            [sys.executable, "-P", "-m", _WORKER_MODULE],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            encoding="utf-8",
            start_new_session=True,  # so that Ctrl-C lets an update finish
        )

    def _stop_idle_worker(self) -> None:
        with self._lock:
            worker = self._idle_worker
            self._idle_worker = None
        if worker:
            worker.communicate("")  # with no request, it exits
