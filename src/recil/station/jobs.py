"""Runs the station's updates and rollbacks in turn, each in a process of its own.

The station so keeps its memory small, and goes on answering if a job fails.
"""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field

from recil.energy.baseline import Baseline
from recil.station.power import PowerWatch
from recil.station.station import Station

_WORKER = "recil.station.worker"
_LONGEST_WAIT_S = 600  # of a process that was started ahead of its order
_MOST_KEPT = 100


class Order(BaseModel):
    folder: Path
    kind: Literal["update", "rollback"]
    to: int | None = None
    meter: str | None = None
    baseline: Baseline | None = None
    known: list[str] = []  # the classes that are answered now


class Outcome(BaseModel):
    state: Literal["working", "deployed", "held_back", "unchanged", "failed"]
    headline: str = Field(description="for the operator")
    lines: list[str] = []
    for_engineer: list[str] = []


class Job(Outcome):
    number: int


class Jobs:
    def __init__(self, station: Station, power: PowerWatch) -> None:
        self._station, self._power = station, power
        self._queue, self._lock = ThreadPoolExecutor(1), threading.RLock()
        self._outcomes: dict[int, Outcome] = {}
        self._queued: dict[tuple[str, int | None], int] = {}
        self._ready: subprocess.Popen[str] | None = None
        self._expiry = threading.Timer(0, self._dismiss)

    def prepare(self) -> None:
        """Start the next job's process now, so that it has loaded its libraries by then."""
        with self._lock:
            self._ready = self._process()
            self._expiry = threading.Timer(_LONGEST_WAIT_S, self._dismiss)
            self._expiry.daemon = True
            self._expiry.start()

    def start(self, kind: Literal["update", "rollback"], to: int | None = None) -> Job:
        """Queue a job, unless the same one is still waiting for its turn."""
        with self._lock:
            if (number := self._queued.get((kind, to))) is None:
                number = self._queued[kind, to] = 1 + max(self._outcomes, default=0)
                headline = "Learning…" if kind == "update" else "Changing the version…"
                self._outcomes[number] = Outcome(state="working", headline=headline)
                self._outcomes.pop(number - _MOST_KEPT, None)
                order = Order(folder=self._station.folder, kind=kind, to=to)
                self._queue.submit(self._run, number, order)
            return Job(number=number, **dict(self._outcomes[number]))

    def job(self, number: int) -> Job | None:
        outcome = self._outcomes.get(number)
        return Job(number=number, **dict(outcome)) if outcome else None

    def close(self) -> None:
        self._queue.shutdown(cancel_futures=True)
        self._dismiss()

    def _run(self, number: int, order: Order) -> None:
        outcome = Outcome(state="failed", headline="That did not work. Call your engineer.")
        try:
            with self._lock:
                del self._queued[order.kind, order.to]
                process = self._process()
            order.meter, order.baseline = self._power.working_meter, self._power.baseline()
            order.known, self._power.is_updating = self._station.current().model.classes, True
            with process:
                assert process.stdin and process.stdout
                process.stdin.write(order.model_dump_json())
                process.stdin.close()
                with suppress(ValueError):  # it was killed, or has printed a traceback
                    outcome = Outcome.model_validate_json(process.stdout.readline())
                self._outcomes[number] = outcome  # the plots and the upload are still to come
        finally:
            self._outcomes[number] = outcome
            self._power.is_updating = False

    def _process(self) -> "subprocess.Popen[str]":
        self._expiry.cancel()
        ready, self._ready = self._ready, None
        if ready and ready.poll() is None:
            return ready
        # In a session of its own, so that Ctrl-C lets an update finish.
        return subprocess.Popen(
            [sys.executable, "-P", "-m", _WORKER],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            encoding="utf-8",
            start_new_session=True,
        )

    def _dismiss(self) -> None:
        with self._lock:
            ready, self._ready = self._ready, None
        if ready:
            ready.communicate("")
