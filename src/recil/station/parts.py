"""The station's parts: their names, their list, and how one is merged into another."""

from collections import Counter
from contextlib import suppress
from datetime import datetime
from typing import Literal

from pydantic import BaseModel, Field

from recil.data.layout import as_text, spelling
from recil.data.photo import by_class
from recil.data.taught import TaughtPhotos, folder_name, is_taught
from recil.errors import InputError
from recil.models.onnx_runner import UNKNOWN, UNSURE
from recil.runs.folder import TAUGHT, Run
from recil.runs.split_file import read_split, source_of
from recil.station.pictures import picture_of
from recil.station.station import StationService

_MAX_NAME_LENGTH = 80
_MAX_FOLDER_NAME_BYTES = 250


PartState = Literal["automatic", "manual", "unlearned", "retired"]


class Part(BaseModel):
    name: str
    state: PartState
    why_manual: str | None = Field(description="with what would change that")
    photos: int = Field(description="those that are learned, or else those that were taught")
    tested: int = Field(description="the photos in the model's test")
    right: int = Field(description="those of them that it has named rightly")


def list_parts(station: StationService) -> list[Part]:
    """Return every part that the run knows or was taught, under the name that it has today."""
    current = station.current()
    catalog = station.catalog()
    manual_parts = station.trust(current).manual_parts
    deployed = current.run.results.deployed_task
    accuracies = deployed.accuracy_by_class if deployed else {}
    name_in_model = {catalog.current_name(name): name for name in current.model.classes}
    photo_counts = dict(_taught_counts(station))
    photo_counts |= Counter(photo.class_name for photo in catalog.photos)

    parts = []
    for name in sorted({*name_in_model, *photo_counts}):
        answered_as = name_in_model.get(name)
        if answered_as:
            state: PartState = "manual" if answered_as in manual_parts else "automatic"
        else:
            state = "retired" if name in catalog.retired else "unlearned"
        accuracy = accuracies.get(answered_as or "")
        part = Part(
            name=name,
            state=state,
            why_manual=manual_parts.get(answered_as or ""),
            photos=photo_counts.get(name, 0),
            tested=accuracy.photos if accuracy else 0,
            right=accuracy.right_photos if accuracy else 0,
        )
        parts.append(part)
    return parts


def picture_of_part(station: StationService, name: str) -> bytes | None:
    """Return a close-up from a part's first photo, or else the small picture that the run keeps."""
    current = station.current()
    with suppress(OSError, KeyError, InputError):
        source = source_of(current.run)
        photos = by_class(station.catalog().train)[present_name(station, name)]
        for photo in photos or by_class(TaughtPhotos(station.folder / TAUGHT).photos())[name]:
            return picture_of(source.read(photo.file), current.framing, is_whole=False)
    summary = current.class_summaries.get(name)
    return summary.jpeg if summary else None


def present_name(station: StationService, name: str) -> str:
    """Return a part's name after any renaming."""
    return station.catalog().current_name(name)


def known_names(station: StationService) -> set[str]:
    return {*_taught_counts(station), *station.catalog().classes}


def _taught_counts(station: StationService) -> Counter[str]:
    """Count the taught photos by their parts' present names."""
    catalog = station.catalog()
    taught = TaughtPhotos(station.folder / TAUGHT).photos()
    return Counter(catalog.current_name(photo.class_name) for photo in taught)


def resolve_name(station: StationService, typed: str) -> str:
    """Return the present name of a known part, or the tidied name of a valid new one."""
    known = known_names(station)
    for candidate in (typed, _tidied(typed)):
        if (name := present_name(station, candidate)) in known:
            return name
    return new_name(typed, known)


def new_name(typed: str, known: set[str]) -> str:
    """Return a tidied name, or raise `InputError` if no further part can have it."""
    name = _tidied(typed)
    has_valid_length = 1 <= len(name) <= _MAX_NAME_LENGTH
    if not has_valid_length or len(folder_name(name).encode()) > _MAX_FOLDER_NAME_BYTES:
        raise InputError(
            "That cannot be a part's name.", f"Type one line of 1 to {_MAX_NAME_LENGTH} letters."
        )
    if name.casefold() in (UNKNOWN, UNSURE):
        raise InputError(f"“{name}” is what the station says in doubt.", "Choose another name.")
    for other in known:
        if spelling(other) == spelling(name):
            raise InputError(f"A part is already called “{other}”.", "Use that name, or another.")
    return name


def _tidied(typed: str) -> str:
    return " ".join(as_text(typed).split()) if typed.isprintable() else ""


def move_photos(run: Run, name: str, into: str) -> None:
    """Teach all photos of a part as another. The run's data stays as it is."""
    catalog = read_split(run)
    source = source_of(run)
    taught = TaughtPhotos(run.folder / TAUGHT)
    in_data = [photo.file for photo in by_class(catalog.photos)[name] if not is_taught(photo.file)]
    try:
        for file in in_data:
            source.fingerprint(file)
    except (OSError, KeyError):
        raise InputError(
            f"The photos of {name} are not at this station, so they cannot become those of {into}.",
            f"Retire {name} instead, or merge both where the photos are.",
        ) from None

    for file in in_data:
        taught.put(into, source.read(file), datetime.now())
    for photo in taught.photos():
        if catalog.current_name(photo.class_name) == name:
            taught.move(photo.file, into)
