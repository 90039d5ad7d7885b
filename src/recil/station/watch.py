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
from recil.station.folder_scanner import FileState, FolderScanner
from recil.station.station import Shot, StationService

_LOOK_PERIOD_S = 0.1
_LATE_S = 3  # an answer that takes longer is not announced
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
        self._has_looked.set()
        for thread in self._threads:
            thread.join()

    # Looking

    def _keep_looking(self) -> None:
        while not self._stop.wait(_LOOK_PERIOD_S):
            self._look()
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
            self._answered.load(self._scanner.files)
            self._is_loaded = True

        mount = (status.st_dev, status.st_ino)
        news: dict[str, FileState | None] = {
            file: state
            for file, state in changes.items()
            if not (state and self._answered.is_unchanged(file, state))
        }
        self._queue.add(news, looked_s, were_unwatched=mount != self._mount)
        self._mount = mount

        if unreadable := self._scanner.unreadable:
            subfolder = min(unreadable)
            self._report(self._folder / subfolder, unreadable[subfolder])
        else:
            self._station.equipment.clear("watch")

    def _report(self, folder: Path, error: OSError) -> None:
        cause = f"The camera's folder {as_text(str(folder))} cannot be read: {reason_for(error)}."
        self._station.equipment.report("watch", cause, RecilError(cause, "It is tried again."))

    # Answering

    def _keep_answering(self) -> None:
        while not self._stop.is_set():
            if arrival := self._queue.next():
                self._try(arrival)
            else:
                self._has_looked.wait()
                self._has_looked.clear()
            if self._is_loaded:
                self._answered.keep_stored(self._scanner.files)

    def _try(self, arrival: Arrival) -> None:
        """Give a photo its record, unless it has one, or is incomplete and may yet be completed."""
        content = arrival.content
        if content is None and not arrival.is_final:
            content = self._queue.read(arrival.file)
        found = AnsweredFile.of(arrival.state, content or b"")
        if content and self._answered.has(arrival.file, found):
            if self._queue.remove(arrival):
                with suppress(RecilError):
                    self._station.answers.set_watched([self._answered.add(arrival.file, found)])
            return

        name = as_text(arrival.file)
        current = self._station.current()
        if content is None:
            fault = (
                "it was gone before it could be read" if arrival.is_final else "it cannot be opened"
            )
            look = PredictionDetails(Prediction(name, fault=fault))
        else:
            look = self._station.workers.submit(
                self._station.look, current.model, [content]
            ).result()

        has_gap = self._ends_in_a_gap(found)
        may_be_completed = not arrival.is_final and time.monotonic() - arrival.changed_s < GIVE_UP_S
        if (look.prediction.fault or has_gap) and may_be_completed:
            arrival.tried_s = time.monotonic()
            return
        if not self._queue.remove(arrival):
            return
        was_a_draft = content is not None and arrival.was_overwritten_early
        if was_a_draft and (look.prediction.fault or has_gap):
            return

        is_delayed = time.monotonic() - arrival.changed_s > _LATE_S
        self._warn_of_losses(arrival, look.prediction.fault, is_delayed)
        shot = Shot(
            views=[content or b""],
            source="watch",
            file=name,
            is_late=arrival.was_unwatched or is_delayed,
            may_be_incomplete=has_gap or was_a_draft,
            watched=self._answered.add(arrival.file, found),
        )
        self._station.record(shot, current, look)

    def _ends_in_a_gap(self, found: AnsweredFile) -> bool:
        """Return whether a file seems to have its full size, but not yet all of its content.

        A camera whose photos have a black edge may end each of them in zeros.
        """
        latest = self._answered.latest
        usual_bytes = latest.zero_tail_bytes if latest else 0
        return found.zero_tail_bytes > 2 * usual_bytes + _USUAL_ZERO_TAIL_BYTES

    def _warn_of_losses(self, arrival: Arrival, fault: str | None, is_delayed: bool) -> None:
        name = as_text(arrival.file)
        if fault:
            alarm = f"The camera's photo {name} has no answer: {fault}."
        elif arrival.was_overwritten_early:
            alarm = f"The camera overwrites {name} too quickly, so photos may be missed."
        elif arrival.was_unwatched and arrival.file in self._answered:
            alarm = f"{name} was overwritten while it was not watched, so photos may be missed."
        elif is_delayed and not arrival.was_unwatched:
            alarm = "The camera's photos were answered too late for the machines."
        else:
            return
        if self._station.equipment.raised().get("missed") != alarm:
            log.warning(alarm)
        self._station.equipment.notify("missed", alarm)
