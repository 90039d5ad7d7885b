"""Turns an operator's labels into taught photos, and into decisions in the log.

Requests name a photo in one of three ways:

- by an answer's id, such as "17", if it is in the log
- by its file in the run's `taught` folder, if it was labelled at the station
- by its file in the run's data, if the last task has listed it as misfiled
"""

import threading
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import PurePosixPath

from recil.data.layout import as_text
from recil.data.taught import TaughtPhotos, is_taught
from recil.errors import InputError
from recil.files import move_file
from recil.models.onnx_runner import UNKNOWN, UNSURE
from recil.runs.folder import STATION, TAUGHT
from recil.runs.results import Misfile
from recil.runs.split_file import source_of
from recil.station.parts import known_names, resolve_name
from recil.station.pictures import picture_of, upright_photo
from recil.station.record import Row
from recil.station.station import StationService

_MAX_ID_DIGITS = 15  # a longer number may not fit into SQLite's integers
_REVIEWED_MISFILES_NOTE = "checked"


class PhotoGoneError(InputError):
    """The photo that a request names is not there, or no longer."""

    def __init__(self) -> None:
        super().__init__("That photo is no longer here.", "Load the list again.")


class Labelling:
    """Reads and labels the photos that the station has listed, and no others. It is thread-safe."""

    def __init__(self, station: StationService) -> None:
        self._station = station
        self._answers = station.answers
        self._taught = TaughtPhotos(station.folder / TAUGHT)
        self._lock = threading.Lock()

    def picture(self, photo: str, is_whole: bool) -> bytes:
        """Return a JPEG of a photo's first view."""
        views = self._views(photo)
        if not views:
            raise PhotoGoneError
        framing = self._station.current().framing
        return self._station.workers.submit(picture_of, views[0], framing, is_whole).result()

    def teach(self, class_name: str, content: bytes) -> str:
        """Add an encoded photo to a class, which may be new, and return the photo's name."""
        class_name = resolve_name(self._station, class_name)
        framing = self._station.current().framing
        self._station.workers.submit(upright_photo, content, framing).result()  # is it a photo?
        with self._lock:
            return self._taught.put(class_name, content, datetime.now())

    def label(self, photos: Sequence[str], label: str | None) -> list[str]:
        """Label photos, and return the names of the taught photos that they are then.

        Args:
            photos: The photos' names.
            label: Their class, `unknown` if they show none of the parts, or None to set them aside.
        """
        class_name = None
        if label is not None and (label != UNKNOWN or label in known_names(self._station)):
            class_name = resolve_name(self._station, label)
        decision = class_name or label or UNSURE

        files = []
        with self._lock:
            for photo in photos:  # so that a request with a stale name changes nothing
                if not (self._record(photo) or self._views(photo)):
                    raise PhotoGoneError
            for photo in dict.fromkeys(photos):
                if record := self._record(photo):
                    files += self._label_answer(record, class_name, decision)
                else:
                    files += self._label_file(photo, class_name, decision)
        return files

    def open_misfiles(self) -> list[Misfile]:
        """Return the last task's misfiled photos that are here and have not been reviewed."""
        run = self._station.current().run
        reviewed = set(self._reviewed_misfiles())
        misfiles = []
        with suppress(InputError):  # a station may lack the run's data
            source = source_of(run)
            for misfile in run.results.tasks[-1].misfiled or ():
                try:
                    source.fingerprint(misfile.file)
                except (OSError, KeyError):  # the file is gone
                    continue
                if misfile.file not in reviewed:
                    misfiles.append(misfile)
        return misfiles

    def _label_answer(self, record: Row, class_name: str | None, decision: str) -> list[str]:
        """Store the decision. The answer's photos are taught too, if the station still has them."""
        earlier_files = self._taught.files_named(self._answers.taught_names(record["id"]))
        files = []
        for file in earlier_files:
            files += self._relabel_taught(file, class_name)
        if class_name and not earlier_files:
            taken = datetime.fromisoformat(record["time"]) if record["time"] else datetime.now()
            views = self._station.views_of(record["id"])
            files = [self._taught.put(class_name, view, taken) for view in views]
        self._decide(record["id"], decision, files)
        return files

    def _label_file(self, photo: str, class_name: str | None, decision: str) -> list[str]:
        misfile = self._find_misfile(photo)
        files = []
        if is_taught(photo):
            files = self._relabel_taught(photo, class_name)
            answer_id = self._answers.answer_behind(PurePosixPath(photo).name)
            if answer_id and decision != UNSURE:  # to remove a poor photo changes no decision
                self._decide(answer_id, decision, files)
        elif misfile and class_name and class_name != misfile.class_name:
            files = [self._taught.put(class_name, self._views(photo)[0], datetime.now())]

        if misfile:
            reviewed = [*self._reviewed_misfiles(), photo, *files]
            self._answers.set_note(_REVIEWED_MISFILES_NOTE, reviewed)
        return files

    def _relabel_taught(self, file: str, class_name: str | None) -> list[str]:
        if class_name:
            return [self._taught.move(file, class_name)]
        path = self._taught.path(file)
        move_file(path, self._station.folder / STATION / "removed" / path.parent.name)
        return []

    def _decide(self, answer_id: int, decision: str, files: Sequence[str]) -> None:
        self._answers.decide(answer_id, decision, [PurePosixPath(file).name for file in files])
        if record := self._answers.record(answer_id):
            for listener in self._station.on_decision:
                listener(record)

    def _record(self, photo: str) -> Row | None:
        return self._answers.record(int(photo)) if _is_answer_id(photo) else None

    def _views(self, photo: str) -> Sequence[bytes]:
        if _is_answer_id(photo):
            return self._station.views_of(int(photo))
        if file := self._listed_file(photo):
            with suppress(OSError, KeyError, InputError):
                return [source_of(self._station.current().run).read(file)]
        return []

    def _listed_file(self, photo: str) -> str | None:
        """Return the file of a taught or misfiled photo, or None for any other name."""
        if is_taught(photo):
            return photo if self._taught.has(photo) else None
        if self._find_misfile(photo):
            for candidate in self._station.catalog().photos:
                if as_text(candidate.file) == photo:
                    return candidate.file
        return None

    def _find_misfile(self, photo: str) -> Misfile | None:
        for misfile in self.open_misfiles():
            if misfile.file == photo:
                return misfile
        return None

    def _reviewed_misfiles(self) -> list[str]:
        return self._answers.note(_REVIEWED_MISFILES_NOTE) or []


def _is_answer_id(photo: str) -> bool:
    return photo.isdecimal() and len(photo) <= _MAX_ID_DIGITS
