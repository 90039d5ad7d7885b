"""Finds the photos behind a name that the user gives: a path, or a built-in data set."""

import zipfile
from collections.abc import Sequence
from pathlib import Path

from recil.config.settings import PhotoSettings
from recil.data import benchmarks, invar100
from recil.data.decoding import IMAGE_SUFFIXES
from recil.data.demo import DemoSource
from recil.data.layout import NOT_A_PHOTO, is_photo, left_out_warnings, without_leftovers
from recil.data.source import FolderSource, Source, ZipSource
from recil.errors import InputError
from recil.logs import log


def fetch_data(data: str, settings: PhotoSettings) -> None:
    """Download the data set that `data` names, if it is not there yet."""
    if data == "invar100":
        invar100.fetch()
    elif benchmarks.is_to_be_downloaded(data, settings.data_root):
        benchmarks.download_benchmark(data)


def open_data(data: str, settings: PhotoSettings) -> Source:
    """Open the value of --data."""
    if data in benchmarks.SOURCES:
        return benchmarks.open_benchmark(data, settings.data_root)
    return open_source(data, settings.zip_encoding)


def open_source(data: str, zip_encoding: str = "auto") -> Source:
    """Open a folder, a zip, `demo` or `invar100`."""
    if data == "demo":
        return DemoSource()
    path = invar100.INVAR100.path if data == "invar100" else Path(data)
    if path.is_dir():
        return FolderSource(path)
    if not path.exists():
        raise InputError(
            f"The data {path} does not exist.",
            "Give --data a folder or zip with one folder of photos per class, or `demo`.",
        )
    try:
        return ZipSource(path, zip_encoding)
    except (OSError, ValueError, zipfile.BadZipFile) as error:
        raise InputError(
            f"{path} is neither a folder nor a readable zip archive: {error}.",
            "Unpack it, and give --data the folder that holds the class folders.",
        ) from None


def find_photos(names: Sequence[str | Path]) -> list[Path]:
    """Return the named files, and the photos at any depth in the named folders."""
    photos = []
    for path in map(Path, names):
        if not path.exists():
            raise InputError(f"{path} does not exist.", "Name photos, or folders of them.")
        if path.is_dir():
            photos += _photos_in_folder(path)
        else:
            photos.append(path)
    return photos


def _photos_in_folder(folder: Path) -> list[Path]:
    files, left_out = without_leftovers(FolderSource(folder).files())
    files.sort()
    if others := [file for file in files if not is_photo(file) and not file.endswith("/")]:
        left_out[NOT_A_PHOTO] = others
    for warning in left_out_warnings(left_out):
        log.warning(f"in {folder}, {warning}")

    photos = [folder / file for file in files if is_photo(file)]
    if not photos:
        raise InputError(f"{folder} holds no photo.", f"Photos are {' '.join(IMAGE_SUFFIXES)}.")
    return photos
