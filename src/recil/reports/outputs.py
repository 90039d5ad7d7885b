"""Claims a folder for reports and pages, without overwriting the user's own files."""

from collections.abc import Sequence
from pathlib import Path

from recil.data.folder_walk import OUTPUT_LISTING
from recil.errors import InputError, name_some, writing_to


def claim_for_output(folder: Path, files: Sequence[str], anew: str | None = None) -> None:
    """Reserve `files` in `folder`. Raise `InputError` if one exists and recil did not write it.

    Reports, plans and pages can be made again, so they may replace recil's earlier output. Earlier
    output in the subfolder `anew` is deleted, so that it is not mistaken for current.
    """
    if folder.is_file():
        raise InputError(f"{folder} is a file.", "Give --out a folder.")
    listing = folder / OUTPUT_LISTING  # of the files that recil has written
    with writing_to(folder):
        earlier = listing.read_text(encoding="utf-8").splitlines() if listing.exists() else []
        if taken := [name for name in files if name not in earlier and (folder / name).exists()]:
            raise InputError(
                f"{folder} already has {name_some(taken)}, which recil did not write.",
                "Give --out another folder.",
            )
        folder.mkdir(parents=True, exist_ok=True)
        stale = {name for name in earlier if Path(name).parent == Path(anew or "/")} - set(files)
        for name in stale:
            if (folder / name).resolve().is_relative_to(folder.resolve()):
                (folder / name).unlink(missing_ok=True)
        listing.write_text("\n".join(sorted({*earlier, *files} - stale)), encoding="utf-8")
