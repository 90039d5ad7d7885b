"""Copies the photos that a model refused or doubted into groups, for a person to sort."""

import re
import shutil
from collections import Counter
from collections.abc import Sequence
from itertools import count
from pathlib import Path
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

_MOST_AT_ONCE = 5000  # clustering needs memory for each pair
_ALONE = "others"


class Doubted(NamedTuple):
    path: Path
    nearest_class: str
    features: NDArray[np.float32]


def check_review_folder(folder: Path, run: Run | None) -> None:
    if run and folder.resolve().is_relative_to(Path(run.results.typed_settings.data).resolve()):
        raise InputError(
            f"{folder} lies in the run's data, so the next update would learn it as a class.",
            "Give --review a folder outside the data.",
        )
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file.", "Give --review a folder.")


def copy_for_review(photos: Sequence[Doubted], folder: Path) -> None:
    """Add the photos that `folder` does not hold yet, as new groups. Nothing in it is replaced."""
    with writing_to(folder):
        folder.mkdir(parents=True, exist_ok=True)
        if not any(folder.iterdir()):  # so that no run takes its groups for classes
            (folder / OUTPUT_LISTING).touch()
        photos = _not_yet_in(folder, photos)
        taken = [re.match(r"group-(\d+)", path.name) for path in folder.iterdir()]
        numbers = count(1 + max((int(match[1]) for match in taken if match), default=0))
        groups = [
            group
            for start in range(0, len(photos), _MOST_AT_ONCE)
            for some in [photos[start : start + _MOST_AT_ONCE]]
            for group in grouped_for_review(some, [one.features for one in some])
        ]
        for group in sorted(groups, key=len, reverse=True):
            ((nearest, _),) = Counter(one.nearest_class for one in group).most_common(1)
            name = (
                f"group-{next(numbers):02}-like-{_as_file_name(nearest)}"
                if len(group) > 1
                else _ALONE
            )
            for photo in group:
                _copy(photo.path, folder / name)
    log.info(f"For review, {counted(len(photos), 'new photo')} in {folder}")


def _not_yet_in(folder: Path, photos: Sequence[Doubted]) -> list[Doubted]:
    sizes = {one.path.stat().st_size for one in photos}
    files = (path for path in folder.rglob("*") if path.is_file() and path.stat().st_size in sizes)
    present = set(map(file_sha256, files))
    by_content = {file_sha256(one.path): one for one in photos}
    return [one for digest, one in by_content.items() if digest not in present]


def _copy(path: Path, folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    with replacing(free_path(folder, path.name)) as draft:
        shutil.copyfile(path, draft)


def _as_file_name(class_name: str) -> str:
    return re.sub(r"[^\w-]+", "_", class_name)[:40]
