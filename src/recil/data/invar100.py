"""Fetches InVar-100 (Chavan et al. 2023, CC BY 4.0) from the Hugging Face hub."""

import hashlib
import os
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path

import requests
from filelock import FileLock

from recil.errors import InputError
from recil.host import home, home_folder
from recil.logs import log, reporting_progress

_CHUNK_BYTES = 1 << 20
_TIMEOUT_S = 60
# Room for the decoded photos too: 20,800 of them, at 224 px.
_PIXEL_STORE_BYTES = 20_800 * 224 * 224 * 3


@dataclass(frozen=True)
class Archive:
    """A file in a data set's repository on the hub."""

    repository: str
    revision: str
    file: str
    size_bytes: int
    sha256: str

    @property
    def path(self) -> Path:
        """The archive's final path, which exists only once the download is whole and verified."""
        return home() / "downloads" / self.file

    @property
    def partial_path(self) -> Path:
        return self.path.with_suffix(".partial")

    @property
    def missing_bytes(self) -> int:
        if not self.partial_path.exists():
            return self.size_bytes
        return max(0, self.size_bytes - self.partial_path.stat().st_size)

    @property
    def url(self) -> str:
        hub = os.environ.get("HF_ENDPOINT", "https://huggingface.co").rstrip("/")
        return f"{hub}/datasets/{self.repository}/resolve/{self.revision}/{self.file}"


INVAR100 = Archive(
    repository="vivek9chavan/InVar-100",
    revision="37c999b",
    file="InVar-100_image_data.zip",
    size_bytes=31_324_720_162,
    sha256="0d31db5d6b3889099cc2463900b7623c4fc539835ccb442c35d7de20ca6ed366",
)


def download(archive: Archive, advance: Callable[[int], None]) -> None:
    """Download the archive, resuming any earlier attempt, and verify its checksum.

    `hf_hub_download` is not used, since it deletes what it has fetched when a download breaks.
    """
    with FileLock(archive.path.with_suffix(".lock")):
        if archive.path.exists():
            return
        if archive.missing_bytes:
            require_space(archive)
            _append_rest(archive, advance)
        with archive.partial_path.open("rb") as file:
            sha256 = hashlib.file_digest(file, "sha256").hexdigest()
        if sha256 != archive.sha256:
            archive.partial_path.unlink()
            raise InputError(
                f"The downloaded {archive.file} has the wrong checksum, and was deleted.",
                "Start again. If it recurs, a proxy may be changing the download.",
            )
        archive.partial_path.rename(archive.path)


def require_space(archive: Archive) -> None:
    """Raise `InputError` unless the rest of the archive and its decoded photos fit on the disk."""
    needed_gb = (archive.missing_bytes + _PIXEL_STORE_BYTES) / 1e9
    free_gb = shutil.disk_usage(archive.path.parent).free / 1e9
    if free_gb < needed_gb:
        raise InputError(
            f"InVar-100 needs {needed_gb:.1f} GB, but {home()} has {free_gb:.1f} GB free.",
            "Make room, or set RECIL_HOME to a folder on a larger disk.",
        )


def _append_rest(archive: Archive, advance: Callable[[int], None]) -> None:
    headers = {"Range": f"bytes={archive.size_bytes - archive.missing_bytes}-"}
    problem = "the connection closed early"
    try:
        with requests.get(archive.url, headers=headers, stream=True, timeout=_TIMEOUT_S) as reply:
            reply.raise_for_status()
            # A server that ignores the range sends the whole file.
            mode = "ab" if reply.status_code == HTTPStatus.PARTIAL_CONTENT else "wb"
            with archive.partial_path.open(mode) as file:
                for chunk in reply.iter_content(_CHUNK_BYTES):
                    file.write(chunk)
                    advance(len(chunk))
    except OSError as error:  # requests' errors are among these
        problem = str(error)
    if archive.missing_bytes:
        raise InputError(
            f"The download of {archive.url} stopped with {archive.missing_bytes / 1e9:.1f} GB "
            f"to go: {problem}",
            "Start again to resume it, or fetch the file yourself and give it to --data.",
        )


def fetch() -> None:
    """Download InVar-100, unless it is there."""
    archive = INVAR100
    if archive.path.exists():
        return
    log.info(
        f"InVar-100 (CC BY 4.0) is {archive.size_bytes / 1e9:.1f} GB. "
        f"Downloading {archive.missing_bytes / 1e9:.1f} GB to {home_folder('downloads')}, "
        "then verifying it."
    )
    with reporting_progress("Downloading", archive.missing_bytes) as bar:
        download(archive, bar.advance)
