"""Gives each photo that a camera drops into a folder one record, in the order of their arrival.

A file is complete once it has not changed for a moment, can be decoded, and does not end in zeros.
The files stay as they are. One thread looks at the folder, and another answers, so that a slow
answer cannot make the station overlook a photo.
"""

import threading
import time
from contextlib import suppress
from pathlib import Path

from recil.data.layout import as_text
from recil.errors import InputError, RecilError, reason_for
from recil.inference.predictor import Prediction, PredictionDetails
from recil.logs import log
from recil.runs.folder import Run
from recil.station.answered_files import AnsweredFile, AnsweredFiles
from recil.station.arrivals import GIVE_UP_S, Arrival, ArrivalQueue
from recil.station.folder_scanner import FolderScanner
from recil.station.station import CurrentModel, Shot, StationService
from recil.units import counted

_LOOK_PERIOD_S = 0.1
_USUAL_ZERO_TAIL_BYTES = 64


def check_watched_folder(folder: Path, run: Run) -> None:
    """Refuse a folder that is missing, or that overlaps with the run or with its data."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder.", "Give --watch the camera's folder.")

    watched = folder.resolve()
    data_folder = Path(run.results.typed_settings.data)
    for other in (data_folder.resolve(), run.folder.resolve()):
        if other.is_relative_to(watched) or watched.is_relative_to(other):
            raise InputError(
                f"{folder} overlaps with {other}, so unlabelled and learned photos would mix.",
                "Give --watch a folder of its own.",
            )


class FolderWatcher:
    """Watches a folder and its subfolders, from its creation until `close`."""

    def __init__(self, folder: Path, station: StationService) -> None:
        self._folder = folder
        self._station = station
        self._scanner = FolderScanner(folder)
        self._queue = ArrivalQueue(folder)
        self._answered = AnsweredFiles(folder, station.answers)
        self._is_loaded = False
        self._mount: tuple[int, int] | None = None  # None while the folder is not watched
        self._has_looked = threading.Event()
        self._stop = threading.Event()

        self._look()  # so that all that arrives from now on counts as new
        self._threads = [
            threading.Thread(target=work, daemon=True)
            for work in (self._keep_looking, self._keep_answering)
        ]
        for thread in self._threads:
            thread.start()

    def close(self) -> None:
        self._stop.set()
        for thread in self._threads:
            thread.join()

    # Looking

    def _keep_looking(self) -> None:
        while not self._stop.wait(_LOOK_PERIOD_S):
            try:
                self._look()
            except Exception as error:  # such as a lack of memory, which must not end the watching
                self._notify(f"The camera's photos may be missed: {reason_for(error)}.")
            self._has_looked.set()

    def _look(self) -> None:
        looked_s = time.monotonic()
        try:
            status = self._folder.stat()
            changes = self._scanner.changes()
        except OSError as error:
            self._mount = None
            self._report(self._folder, error)
            return
        if not self._is_loaded:
            self._load()

        mount = (status.st_dev, status.st_ino)
        news = {
            file: change
            for file, change in changes.items()
            if not (change.state and self._answered.is_unchanged(file, change.state))
        }
        self._queue.add(news, looked_s, were_unwatched=mount != self._mount)
        self._mount = mount

        if unreadable := self._scanner.unreadable:
            subfolder = min(unreadable)
            self._report(self._folder / subfolder, unreadable[subfolder])
        else:
            self._station.equipment.clear("watch")

    def _load(self) -> None:
        old_files = self._answered.load(self._scanner.files)
        self._is_loaded = True
        if not old_files:
            return
        text = f"{counted(old_files, 'photo')} from before the start will get no answer."
        if self._station.answers.fault or self._station.alarms().get("log"):
            self._notify(text)
        else:
            log.warning(f"{self._folder} is watched for the first time. {text}")

    def _report(self, folder: Path, error: OSError) -> None:
        cause = f"The camera's folder {as_text(str(folder))} cannot be read: {reason_for(error)}."
        self._station.equipment.report("watch", cause, RecilError(cause, "It is tried again."))

    # Answering

    def _keep_answering(self) -> None:
        while not self._stop.is_set():
            arrival = self._queue.next()
            try:
                if arrival:
                    self._try(arrival)
                if self._is_loaded:
                    self._answered.keep_stored(self._scanner.files)
            except Exception as error:  # such as a lack of memory, which must not end the answers
                self._notify(f"A photo of the camera may have no record: {reason_for(error)}.")
                if arrival:
                    self._queue.remove(arrival)
            if not arrival:
                self._has_looked.wait(_LOOK_PERIOD_S)
                self._has_looked.clear()

    def _try(self, arrival: Arrival) -> None:
        """Give a photo its record, unless it has one, or is incomplete and may yet be completed."""
        content = arrival.content
        if content is None and not arrival.is_final:
            content = self._queue.read(arrival.file)
        found = AnsweredFile.of(arrival.state, content or b"")
        if content and self._answered.has(arrival.file, found):
            self._pass_over(arrival, found)
            return

        current = self._station.current()
        look = self._classify(arrival, content, current)
        # A camera whose photos have a black edge may end each of them in zeros.
        most_zeros = 2 * self._answered.usual_zero_tail_bytes + _USUAL_ZERO_TAIL_BYTES
        has_gap = found.zero_tail_bytes > most_zeros
        is_incomplete = bool(look.prediction.fault) or has_gap
        if (
            is_incomplete
            and not arrival.is_final
            and time.monotonic() < arrival.changed_s + GIVE_UP_S
        ):
            arrival.tried_s = time.monotonic()
            return

        was_a_draft = content is not None and arrival.was_overwritten_early
        if not self._queue.remove(arrival) or (was_a_draft and is_incomplete):
            return
        self._queue.note_answer(arrival)
        is_delayed = arrival.is_overtaken or time.monotonic() > arrival.late_after_s
        if loss := self._loss_at(arrival, look.prediction.fault, is_delayed):
            self._notify(loss)
        shot = Shot(
            views=[content or b""],
            source="watch",
            file=as_text(arrival.file),
            is_late=arrival.was_unwatched or is_delayed,
            may_be_incomplete=has_gap or was_a_draft,
            watched=self._answered.add(arrival.file, found),
        )
        self._station.record(shot, current, look)

    def _pass_over(self, arrival: Arrival, found: AnsweredFile) -> None:
        if self._queue.remove(arrival):
            with suppress(RecilError):
                self._station.answers.set_watched([self._answered.add(arrival.file, found)])

    def _classify(
        self, arrival: Arrival, content: bytes | None, current: CurrentModel
    ) -> PredictionDetails:
        if content is not None:
            station = self._station
            return station.workers.submit(station.look, current.model, [content]).result()
        fault = "it was gone before it could be read" if arrival.is_final else "it cannot be opened"
        return PredictionDetails(Prediction("", fault=fault))

    def _loss_at(self, arrival: Arrival, fault: str | None, is_delayed: bool) -> str | None:
        """Return a sentence on what the line has lost with this photo, if anything."""
        name = as_text(arrival.file)
        if fault:
            return f"The camera's photo {name} has no answer: {fault}."
        if arrival.was_overwritten_early:
            return f"The camera overwrites {name} too quickly, so photos may be missed."
        if arrival.was_unwatched and arrival.file in self._answered:
            return f"{name} was overwritten while it was not watched, so photos may be missed."
        if is_delayed and not arrival.was_unwatched:
            return "Photos of the camera were answered too late for the machines."
        return None

    def _notify(self, alarm: str) -> None:
        if self._station.equipment.raised().get("missed") != alarm:
            log.warning(alarm)
        self._station.equipment.notify("missed", alarm)
