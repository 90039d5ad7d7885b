"""Lists the photos that wait for review, and turns an operator's labels into taught photos.

Requests name a photo in one of three ways:

- by an answer's id, such as "17", if it is in the log
- by its file in the run's `taught` folder, if it was labelled at the station
- by its file in the run's data, if the last task has listed it as misfiled
"""

import io
import threading
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from typing import Literal, NamedTuple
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
from recil.inference.predictor import Prediction, PredictionDetails
from recil.models.onnx_runner import UNKNOWN, UNSURE, Model
from recil.runs.folder import STATION, TAUGHT
from recil.runs.results import Misfile
from recil.runs.split_file import source_of
from recil.station.answer_log import WaitingAnswer
from recil.station.settings import MAX_MEGAPIXELS
from recil.station.station import StationService

GroupKind = Literal["spot_check", "alike", "others", "misfiled", "taught", "unlearned"]

_MAX_LISTED_PHOTOS = 120
_THUMBNAIL_PX = 320
_MAX_NAME_LENGTH = 80
_MAX_FOLDER_NAME_BYTES = 250
_MAX_ID_DIGITS = 15  # a longer number may not fit into SQLite's integers
_REVIEWED_MISFILES_NOTE = "checked"


class PhotoGoneError(InputError):
    """The photo that a request names is not there, or no longer."""


class PhotoGroup(BaseModel):
    kind: GroupKind
    likely: str | None = Field(default=None, description="the class that the model takes them for")
    filed_as: str | None = Field(default=None, description="the class that they have now")
    photos: list[str] = Field(description="names for /photo and /labels")


class _EncodedView(NamedTuple):
    taken: datetime
    content: bytes


class Review:
    """What the page's Review and Teach screens list and change. It is thread-safe."""

    def __init__(self, station: StationService) -> None:
        self._station = station
        self._answers = station.answers
        self._taught = TaughtPhotos(station.folder / TAUGHT)
        self._lock = threading.Lock()
        # What each model makes of the waiting photos, by answer id.
        self._look_cache = WeakKeyDictionary[Model, dict[int, PredictionDetails]]()

    def waiting_groups(self) -> list[PhotoGroup]:
        """Return the spot checks, then the refused and doubted photos, then the misfiled ones."""
        waiting = self._answers.waiting(_MAX_LISTED_PHOTOS)
        spot_checks = [answer for answer in waiting if answer.reason == "spot_check"]
        uncertain = [answer for answer in waiting if answer.reason != "spot_check"]
        return [
            *self._spot_check_groups(spot_checks),
            *self._similar_photo_groups(uncertain),
            *self._misfile_groups(),
        ]

    def taught_groups(self) -> list[PhotoGroup]:
        """Return the taught photos by class, first those that the deployed model lacks."""
        newest_first = self._taught.photos()[::-1]
        unlearned_files = self._unlearned_files()
        unlearned = [photo for photo in newest_first if photo.file in unlearned_files]
        learned = [photo for photo in newest_first if photo.file not in unlearned_files]
        return self._class_groups("unlearned", unlearned) + self._class_groups("taught", learned)

    def count_unlearned(self) -> int:
        """Count the photos that were taught, moved or removed since the deployed model's task."""
        # A photo that was moved is listed under both classes, with the same file name.
        file_names = {file.rpartition("/")[2] for file in self._unlearned_files()}
        return len(file_names)

    def thumbnail(self, photo: str) -> bytes:
        """Return a small JPEG of a photo's first view."""
        square = self._decode_thumbnail(self._read_views(photo)[0].content)
        image = Image.fromarray(without_padding(np.asarray(square)))
        jpeg = io.BytesIO()
        image.save(jpeg, "JPEG", quality=85)
        return jpeg.getvalue()

    def teach(self, class_name: str, content: bytes) -> str:
        """Add an encoded photo to a class, which may be new, and return the photo's name."""
        class_name = self._resolve_class_name(class_name)
        self._decode_thumbnail(content)  # to refuse what is no photo
        with self._lock:
            return self._taught.put(class_name, content, datetime.now())

    def label(self, photos: Sequence[str], class_name: str | None, is_check: bool) -> list[str]:
        """Give photos a class, and return their new names.

        Args:
            photos: The photos' names.
            class_name: Their class. With None, they are set aside.
            is_check: Whether the label settles a spot check. If not, the check goes on waiting.
        """
        if class_name is not None:
            class_name = self._resolve_class_name(class_name)

        new_names = []
        with self._lock:
            for photo in photos:  # so that a request with a stale name changes nothing
                self._read_views(photo)
            for photo in dict.fromkeys(photos):
                new_names += self._label_photo(photo, class_name, is_check)
        return new_names

    # Grouping

    def _spot_check_groups(self, spot_checks: Sequence[WaitingAnswer]) -> list[PhotoGroup]:
        """Group spot checks by their answer, and discard those of retired classes."""
        retired = self._station.catalog().retired
        photos_by_class = defaultdict(list)
        for check in spot_checks:
            class_name = self._present_name(check.answer)
            if class_name in retired:  # to confirm a retired part would restore it
                self._answers.close_review(check.id, label=None)
            else:
                photos_by_class[class_name].append(str(check.id))
        return [
            PhotoGroup(kind="spot_check", likely=class_name, photos=photos)
            for class_name, photos in photos_by_class.items()
        ]

    def _similar_photo_groups(self, waiting: Sequence[WaitingAnswer]) -> list[PhotoGroup]:
        """Cluster photos by their features, the largest cluster first and the loners last."""
        from recil.data.series import grouped_for_review  # keeps SciPy out of an idle station

        looks = self._classify_again(waiting)
        features = {
            answer_id: look.verdict.features for answer_id, look in looks.items() if look.verdict
        }
        clusters = grouped_for_review(list(features), list(features.values()))

        groups = []
        loners = []
        for answer_ids in sorted(clusters, key=len)[::-1]:
            photos = [str(answer_id) for answer_id in answer_ids]
            if len(photos) == 1:
                loners += photos
            else:
                predictions = [looks[answer_id].prediction for answer_id in answer_ids]
                likely = self._majority_class(predictions)
                groups.append(PhotoGroup(kind="alike", likely=likely, photos=photos))
        if loners:
            groups.append(PhotoGroup(kind="others", photos=loners))
        return groups

    def _classify_again(self, waiting: Sequence[WaitingAnswer]) -> dict[int, PredictionDetails]:
        """Run the deployed model on the waiting photos that it has not seen in review yet."""
        model = self._station.current().model
        cached = self._look_cache.get(model, {})
        looks = {}
        for answer in waiting:
            views = [content for _, content in self._answers.photos(answer.id)]
            if views:
                look = cached.get(answer.id) or self._station.look(model, views)
                looks[answer.id] = look._replace(decoded=None)  # cache no pixels
        self._look_cache[model] = looks
        return looks

    def _majority_class(self, predictions: Sequence[Prediction]) -> str | None:
        """Return the class that is predicted most often, or None if all photos are unknown."""
        if all(prediction.is_unknown for prediction in predictions):
            return None
        votes = Counter(prediction.top[0].name for prediction in predictions)
        winner, _ = votes.most_common(1)[0]
        return self._present_name(winner)

    def _misfile_groups(self) -> list[PhotoGroup]:
        photos_by_classes = defaultdict(list)
        for misfile in self._open_misfiles()[:_MAX_LISTED_PHOTOS]:
            photos_by_classes[misfile.class_name, misfile.likely_class].append(misfile.file)
        return [
            PhotoGroup(kind="misfiled", filed_as=filed_as, likely=likely, photos=photos)
            for (filed_as, likely), photos in photos_by_classes.items()
        ]

    def _class_groups(self, kind: GroupKind, photos: Sequence[Photo]) -> list[PhotoGroup]:
        groups = []
        for class_name, members in sorted(by_class(photos).items()):
            files = [photo.file for photo in members]
            filed_as = self._present_name(class_name)
            groups.append(PhotoGroup(kind=kind, filed_as=filed_as, photos=files))
        return groups

    # What the deployed model has not learned

    def _unlearned_files(self) -> set[str]:
        """Return the files that were taught, moved or removed since the deployed model's task."""
        current = self._station.current()
        try:
            catalog = self._station.catalog(current.task)
        except InputError:
            catalog = self._station.catalog()
        learned = {
            photo.file for photo in catalog.photos if photo.class_name not in catalog.retired
        }

        # The photos of a retired class count only if they came later, which restores the class.
        retired = self._station.catalog().retired
        last_task_started = current.run.results.tasks[-1].started
        to_learn = set()
        for photo in self._taught.photos():
            is_retired = self._present_name(photo.class_name) in retired
            if not is_retired or self._has_changed_since(photo, last_task_started):
                to_learn.add(photo.file)

        return {file for file in learned ^ to_learn if is_taught(file)}

    def _has_changed_since(self, photo: Photo, time: datetime) -> bool:
        file_state = fingerprint(self._taught.path(photo.file))
        if not file_state:
            return False
        changed_ns = file_state[-1]
        return changed_ns > time.timestamp() * 1e9

    # Labelling

    def _label_photo(self, photo: str, class_name: str | None, is_check: bool) -> list[str]:
        """Store one photo's label, take it off the review list, and return its taught files."""
        misfile = self._find_misfile(photo)
        filed_as = misfile.class_name if misfile else None

        files = []
        if is_taught(photo):
            if class_name:
                files.append(self._taught.move(photo, class_name))
            else:
                self._remove_taught(photo)
        elif class_name and class_name != filed_as:
            for view in self._read_views(photo):
                files.append(self._taught.put(class_name, view.content, view.taken))

        if _is_answer_id(photo):
            if is_check:
                self._answers.close_review(int(photo), class_name)
            else:
                self._answers.drop_photos_unless_spot_check(int(photo))
        elif filed_as:
            reviewed = [*self._reviewed_misfiles(), photo, *files]
            self._answers.set_note(_REVIEWED_MISFILES_NOTE, reviewed)
        return files

    def _remove_taught(self, photo: str) -> None:
        path = self._taught.path(photo)
        move_file(path, self._station.folder / STATION / "removed" / path.parent.name)

    # Reading photos

    def _read_views(self, photo: str) -> list[_EncodedView]:
        """Read a photo by a name that the station has listed. No other file can be read."""
        if _is_answer_id(photo):
            logged = self._answers.photos(int(photo)) if len(photo) <= _MAX_ID_DIGITS else []
            if logged:
                return [
                    _EncodedView(datetime.fromtimestamp(time_s), content)
                    for time_s, content in logged
                ]
        elif file := self._listed_file(photo):
            with suppress(OSError, KeyError, InputError):
                source = source_of(self._station.current().run)
                return [_EncodedView(datetime.now(), source.read(file))]
        raise PhotoGoneError("That photo is no longer here.", "Load the list again.")

    def _listed_file(self, photo: str) -> str | None:
        """Return the file of a taught or misfiled photo, or None for any other name."""
        if is_taught(photo):
            return photo if self._taught.has(photo) else None
        if self._find_misfile(photo):
            for candidate in self._station.catalog().photos:
                if as_text(candidate.file) == photo:
                    return candidate.file
        return None

    def _decode_thumbnail(self, content: bytes) -> Image.Image:
        framing = Framing.from_metadata(self._station.current().model.preprocessing)
        framing = framing._replace(size_px=_THUMBNAIL_PX, fit="pad")
        try:
            return decode(io.BytesIO(content), framing, MAX_MEGAPIXELS * 10**6).square
        except Exception as error:  # each decoder raises its own type
            raise InputError(
                f"That photo cannot be read: {reason_for(error)}.", "Take another."
            ) from None

    # Misfiled photos

    def _open_misfiles(self) -> list[Misfile]:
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

    def _find_misfile(self, photo: str) -> Misfile | None:
        for misfile in self._open_misfiles():
            if misfile.file == photo:
                return misfile
        return None

    def _reviewed_misfiles(self) -> list[str]:
        return self._answers.note(_REVIEWED_MISFILES_NOTE) or []

    # Class names

    def _present_name(self, class_name: str) -> str:
        """Return a class's name after any renaming."""
        return self._station.catalog().former_names.get(class_name, class_name)

    def _resolve_class_name(self, typed: str) -> str:
        """Return the present name of a known class, or the tidied name of a valid new one."""
        tidied = " ".join(as_text(typed).split()) if typed.isprintable() else ""
        known = set(self._station.catalog().classes)
        known.update(photo.class_name for photo in self._taught.photos())

        for candidate in (typed, tidied):
            class_name = self._present_name(candidate)
            if class_name in known:
                return class_name
        _check_new_class_name(tidied, known)
        return tidied


def _is_answer_id(photo: str) -> bool:
    return photo.isdecimal()


def _check_new_class_name(name: str, known_names: set[str]) -> None:
    has_valid_length = 1 <= len(name) <= _MAX_NAME_LENGTH
    if not has_valid_length or len(folder_name(name).encode()) > _MAX_FOLDER_NAME_BYTES:
        raise InputError(
            "That cannot be a part's name.", f"Type one line of 1 to {_MAX_NAME_LENGTH} letters."
        )
    if name.casefold() in (UNKNOWN, UNSURE):
        raise InputError(f"“{name}” is what the station says in doubt.", "Choose another name.")
    for known in known_names:
        if spelling(known) == spelling(name):
            raise InputError(f"A part is already called “{known}”.", "Use that name, or another.")
