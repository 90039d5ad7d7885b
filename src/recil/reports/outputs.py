"""Claims a folder for reports and pages, without overwriting the user's own files."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from recil.data.folder_walk import OUTPUT_LISTING
from recil.errors import InputError, list_some, writing_to


def claim_for_output(
    folder: Path, files: Sequence[str], clear_subfolder: str | None = None
) -> None:
    """Create `folder` if needed, and add `files` to its listing of what recil has written.

    Reports, plans and pages can be made again, so they may replace recil's earlier output.

    Args:
        folder: The output folder.
        files: The files that are about to be written, relative to `folder`.
        clear_subfolder: A subfolder in which recil's other earlier output is deleted, so that it
            is not mistaken for current.

    Raises:
        InputError: One of `files` exists, and recil did not write it.
    """
    if folder.is_file():
        raise InputError(f"{folder} is a file.", "Give --out a folder.")

    listing = folder / OUTPUT_LISTING
    with writing_to(folder):
        listed: set[str] = set()
        if listing.exists():
            listed = set(listing.read_text(encoding="utf-8").splitlines())

        users_files = [name for name in files if name not in listed and (folder / name).exists()]
        if users_files:
            raise InputError(
                f"{folder} already has {list_some(users_files)}, which recil did not write.",
                "Give --out another folder.",
            )

        folder.mkdir(parents=True, exist_ok=True)
        if clear_subfolder:
            in_subfolder = {name for name in listed if Path(name).parent == Path(clear_subfolder)}
            stale = in_subfolder - set(files)
            _delete_inside(folder, stale)
            listed -= stale
        listing.write_text("\n".join(sorted(listed.union(files))), encoding="utf-8")


def _delete_inside(folder: Path, files: Iterable[str]) -> None:
    """Delete files, except those to which a symbolic link leads out of `folder`."""
    for name in files:
        path = folder / name
        if path.resolve().is_relative_to(folder.resolve()):
            path.unlink(missing_ok=True)
