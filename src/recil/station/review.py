"""Shows the photos that wait for a person, and turns a person's labels into taught photos."""

import io
import threading
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from typing import Literal
from weakref import WeakKeyDictionary

import numpy as np
from PIL import Image
from pydantic import BaseModel, Field

from recil.data.decoding import Framing, decode
from recil.data.disturbances import without_padding
from recil.data.layout import as_text, spelling
from recil.data.photo import Photo, by_class
from recil.data.taught import TaughtPhotos, folder_name, is_taught
from recil.errors import InputError, reason_for
from recil.files import fingerprint, move_file
from recil.inference.predictor import Look
from recil.models.onnx_runner import UNKNOWN, UNSURE, Model
from recil.runs.folder import STATION, TAUGHT
from recil.runs.results import Misfile
from recil.runs.split_file import source_of
from recil.station.answer_log import Waiting
from recil.station.settings import MOST_MEGAPIXELS
from recil.station.station import Station

_MOST_SHOWN = 120
_PICTURE_PX = 320
_LONGEST_NAME, _LONGEST_FOLDER_BYTES = 80, 250


class GoneError(InputError):
    """The photo that a request names is not there, or no longer."""


class Group(BaseModel):
    kind: Literal["spot_check", "alike", "others", "misfiled", "taught", "unlearned"]
    likely: str | None = Field(default=None, description="the class that the model takes them for")
    filed_as: str | None = Field(default=None, description="the class that they have now")
    photos: list[str] = Field(description="names for /photo and /labels")


class Review:
    def __init__(self, station: Station) -> None:
        self._station, self._answers = station, station.answers
        self._taught, self._lock = TaughtPhotos(station.folder / TAUGHT), threading.Lock()
        self._looks = WeakKeyDictionary[Model, dict[int, Look]]()

    def groups(self) -> list[Group]:
        waiting, checks = self._answers.waiting(_MOST_SHOWN), defaultdict(list)
        misfiled: dict[tuple[str, str], Group] = {}
        retired = self._station.catalog().retired
        for one in waiting:
            # To confirm a retired part would restore it.
            if one.reason == "spot_check" and self._today(one.answer) in retired:
                self._answers.close_review(one.id, None)
            elif one.reason == "spot_check":
                checks[self._today(one.answer)].append(str(one.id))
        for misfile in self._misfiles()[:_MOST_SHOWN]:
            pair = misfile.class_name, misfile.likely_class
            empty = Group(kind="misfiled", filed_as=pair[0], likely=pair[1], photos=[])
            misfiled.setdefault(pair, empty).photos.append(misfile.file)
        return [
            *(Group(kind="spot_check", likely=name, photos=own) for name, own in checks.items()),
            *self._by_likeness([one for one in waiting if one.reason != "spot_check"]),
            *misfiled.values(),
        ]

    def taught(self) -> list[Group]:
        """Return the photos by class, first those that the deployed model has not learned."""
        photos, unlearned = self._taught.photos()[::-1], self._unlearned()
        kinds: dict[Literal["unlearned", "taught"], list[Photo]] = {
            "unlearned": [one for one in photos if one.file in unlearned],
            "taught": [one for one in photos if one.file not in unlearned],
        }
        return [
            Group(kind=kind, filed_as=self._today(name), photos=[one.file for one in own])
            for kind, some in kinds.items()
            for name, own in sorted(by_class(some).items())
        ]

    def count_unlearned(self) -> int:
        return len({file.rpartition("/")[2] for file in self._unlearned()})

    def _unlearned(self) -> set[str]:
        """Return the files that were taught, moved or removed since the deployed model's task."""
        model, run, _ = self._station.current()
        try:
            catalog = self._station.catalog(int(model.task or 0))
        except InputError:
            catalog = self._station.catalog()
        retired, last_ns = (
            self._station.catalog().retired,
            run.results.tasks[-1].started.timestamp() * 1e9,
        )
        learned = {one.file for one in catalog.photos if one.class_name not in catalog.retired}
        now = {
            one.file
            for one in self._taught.photos()
            if self._today(one.class_name) not in retired
            or fingerprint(self._taught.path(one.file))[-1:] > (last_ns,)
        }
        return {file for file in learned ^ now if is_taught(file)}

    def picture(self, photo: str) -> bytes:
        content, jpeg = self._views(photo)[0][1], io.BytesIO()
        square = np.asarray(self._small(content))
        Image.fromarray(without_padding(square)).save(jpeg, "JPEG", quality=85)
        return jpeg.getvalue()

    def teach(self, name: str, content: bytes) -> str:
        name = self._class_name(name)
        self._small(content)
        with self._lock:
            return self._taught.put(name, content, datetime.now())

    def label(self, photos: Sequence[str], name: str | None, is_check: bool) -> list[str]:
        """Give photos a class, and return their new names. With no class, they are set aside."""
        name, taught = None if name is None else self._class_name(name), []
        with self._lock:
            for photo in photos:  # so that a request with a stale name changes nothing
                self._views(photo)
            for photo in dict.fromkeys(photos):
                taught += self._label(photo, name, is_check)
        return taught

    def _label(self, photo: str, name: str | None, is_check: bool) -> list[str]:
        filed_as = next((one.class_name for one in self._misfiles() if one.file == photo), None)
        if is_taught(photo) and name:
            files = [self._taught.move(photo, name)]
        elif is_taught(photo):
            path, files = self._taught.path(photo), []
            move_file(path, self._station.folder / STATION / "removed" / path.parent.name)
        elif name and name != filed_as:
            files = [self._taught.put(name, view, time) for time, view in self._views(photo)]
        else:
            files = []
        if photo.isdecimal() and not is_check:
            self._answers.drop_unless_spot_check(int(photo))
        elif photo.isdecimal():
            self._answers.close_review(int(photo), name)
        elif filed_as:
            self._answers.set_note("checked", [*self._checked(), photo, *files])
        return files

    def _views(self, photo: str) -> list[tuple[datetime, bytes]]:
        """Read a photo by a name that this class has given out, and by no other."""
        if photo.isdecimal():
            views = self._answers.photos(int(photo)) if len(photo) < 16 else []
            if views:
                return [(datetime.fromtimestamp(time_s), view) for time_s, view in views]
        elif file := self._file_of(photo):
            with suppress(OSError, KeyError, InputError):
                return [(datetime.now(), source_of(self._station.current().run).read(file))]
        raise GoneError("That photo is no longer here.", "Load the list again.")

    def _file_of(self, photo: str) -> str | None:
        if is_taught(photo):
            return photo if self._taught.has(photo) else None
        if all(one.file != photo for one in self._misfiles()):
            return None
        files = (one.file for one in self._station.catalog().photos)
        return next((file for file in files if as_text(file) == photo), None)

    def _misfiles(self) -> list[Misfile]:
        run, checked, found = self._station.current().run, {*self._checked()}, []
        with suppress(InputError):
            source = source_of(run)
            for one in run.results.tasks[-1].misfiled or ():
                with suppress(OSError, KeyError):  # a station may lack the data
                    source.fingerprint(one.file)
                    found += [] if one.file in checked else [one]
        return found

    def _checked(self) -> list[str]:
        return self._answers.note("checked") or []

    def _by_likeness(self, waiting: Sequence[Waiting]) -> list[Group]:
        from recil.data.series import grouped_for_review  # SciPy takes memory

        model, looks = self._station.current().model, {}
        known = self._looks.get(model, {})
        for one in waiting:
            if views := [view for _, view in self._answers.photos(one.id)]:
                look = known.get(one.id) or self._station.look(model, views)
                looks[one.id] = look._replace(decoded=None)
        self._looks[model] = looks
        features = {number: look.verdict.features for number, look in looks.items() if look.verdict}
        groups, alone = [], []
        for own in sorted(grouped_for_review([*features], [*features.values()]), key=len)[::-1]:
            if len(own) == 1:
                alone += own
                continue
            guesses = Counter(looks[number].prediction.top[0].name for number in own)
            is_new = all(looks[number].prediction.is_unknown for number in own)
            likely = None if is_new else self._today(guesses.most_common(1)[0][0])
            groups.append(Group(kind="alike", likely=likely, photos=[*map(str, own)]))
        return groups + ([Group(kind="others", photos=[*map(str, alone)])] if alone else [])

    def _today(self, name: str) -> str:
        return self._station.catalog().former_names.get(name, name)

    def _class_name(self, typed: str) -> str:
        """Return a known class's name as it is today, or check a new one."""
        name = " ".join(as_text(typed).split()) if typed.isprintable() else ""
        known = {
            *self._station.catalog().classes,
            *(one.class_name for one in self._taught.photos()),
        }
        for spelled in (typed, name):
            if (today := self._today(spelled)) in known:
                return today
        if (
            not name
            or len(name) > _LONGEST_NAME
            or len(folder_name(name).encode()) > _LONGEST_FOLDER_BYTES
        ):
            raise InputError(
                "That cannot be a part's name.", f"Type one line of 1 to {_LONGEST_NAME} letters."
            )
        if name.casefold() in (UNKNOWN, UNSURE):
            raise InputError(f"“{name}” is what the station says in doubt.", "Choose another name.")
        if twin := next((one for one in known if spelling(one) == spelling(name)), None):
            raise InputError(f"A part is already called “{twin}”.", "Use that name, or another.")
        return name

    def _small(self, content: bytes) -> Image.Image:
        framing = Framing.described_by(self._station.current().model.preprocessing)
        framing = framing._replace(size_px=_PICTURE_PX, fit="pad")
        try:
            return decode(io.BytesIO(content), framing, MOST_MEGAPIXELS * 10**6).square
        except Exception as error:  # each decoder raises its own type
            raise InputError(
                f"That photo cannot be read: {reason_for(error)}.", "Take another."
            ) from None
