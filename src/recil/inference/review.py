"""Copies the photos that a model refused or doubted into groups, for a person to sort."""

import re
import shutil
from collections.abc import Sequence
from pathlib import Path
from statistics import mode
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from recil.data.folder_walk import OUTPUT_LISTING
from recil.data.series import grouped_for_review
from recil.errors import InputError, writing_to
from recil.files import file_sha256, free_path, replacing
from recil.logs import log
from recil.runs.folder import Run
from recil.units import counted

_MOST_CLUSTERED_AT_ONCE = 5000  # clustering needs memory for each pair of photos
_UNGROUPED_FOLDER = "others"
_LONGEST_CLASS_NAME = 40  # in a folder's name


class DoubtfulPhoto(NamedTuple):
    path: Path
    nearest_class: str
    features: NDArray[np.float32]


def check_review_folder(folder: Path, run: Run | None) -> None:
    """Raise `InputError` if photos must not, or cannot, be copied into the folder."""
    if run and folder.resolve().is_relative_to(Path(run.results.typed_settings.data).resolve()):
        raise InputError(
            f"{folder} lies in the run's data, so the next update would learn it as a class.",
            "Give --review a folder outside the data.",
        )
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file.", "Give --review a folder.")


def copy_for_review(photos: Sequence[DoubtfulPhoto], folder: Path) -> None:
    """Add the photos that `folder` does not hold yet, as new groups. Nothing in it is replaced."""
    with writing_to(folder):
        folder.mkdir(parents=True, exist_ok=True)
        if not any(folder.iterdir()):
            # This marks it as recil's output, so that no run takes its groups for classes.
            (folder / OUTPUT_LISTING).touch()

        new_photos = _not_yet_in(folder, photos)
        first_number = _last_group_number(folder) + 1
        for number, group in enumerate(_similar_groups(new_photos), first_number):
            group_folder = folder / _folder_name(group, number)
            for photo in group:
                _copy_into(group_folder, photo.path)
    log.info(f"For review, {counted(len(new_photos), 'new photo')} in {folder}")


def _not_yet_in(folder: Path, photos: Sequence[DoubtfulPhoto]) -> list[DoubtfulPhoto]:
    """Return one photo for each content that no file in the folder has."""
    sizes = {photo.path.stat().st_size for photo in photos}
    present_digests = {
        file_sha256(path)
        for path in folder.rglob("*")
        if path.is_file() and path.stat().st_size in sizes  # no other file can be a copy
    }
    by_digest = {file_sha256(photo.path): photo for photo in photos}
    return [photo for digest, photo in by_digest.items() if digest not in present_digests]


def _last_group_number(folder: Path) -> int:
    matches = [re.match(r"group-(\d+)", path.name) for path in folder.iterdir()]
    return max((int(match[1]) for match in matches if match), default=0)


def _similar_groups(photos: Sequence[DoubtfulPhoto]) -> list[Sequence[DoubtfulPhoto]]:
    """Cluster the photos by their features, and return the largest group first."""
    groups: list[Sequence[DoubtfulPhoto]] = []
    for start in range(0, len(photos), _MOST_CLUSTERED_AT_ONCE):
        batch = photos[start : start + _MOST_CLUSTERED_AT_ONCE]
        groups.extend(grouped_for_review(batch, [photo.features for photo in batch]))
    return sorted(groups, key=len, reverse=True)


def _folder_name(group: Sequence[DoubtfulPhoto], number: int) -> str:
    if len(group) == 1:
        return _UNGROUPED_FOLDER
    nearest_class = mode(photo.nearest_class for photo in group)
    safe_name = re.sub(r"[^\w-]+", "_", nearest_class)[:_LONGEST_CLASS_NAME]
    return f"group-{number:02}-like-{safe_name}"


def _copy_into(folder: Path, path: Path) -> None:
    folder.mkdir(exist_ok=True)
    with replacing(free_path(folder, path.name)) as draft:
        shutil.copyfile(path, draft)
