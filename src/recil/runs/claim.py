"""Ensures that a run folder is written by one process at a time, and never overwritten."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from recil.runs.folder import BACKBONE, CHECKPOINTS, INITIAL_WEIGHTS, SPLIT
from recil.support.errors import InputError
from recil.support.files import is_draft
from recil.support.folder_walk import RUN_LOCK
from recil.support.locks import LockHeldError, holding


@contextmanager
def claimed(folder: Path) -> Iterator[None]:
    """Create the folder if necessary, and lock it against other writers during the block."""
    with ExitStack() as lock:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            lock.enter_context(holding(folder / RUN_LOCK, "recil"))
        except LockHeldError as holder:
            raise InputError(
                f"{folder} is being written by {holder}.", "Wait for that to end, or stop it."
            ) from None
        except OSError as error:
            raise InputError(
                f"Cannot write to the run folder {folder}: {error.strerror}.",
                "Use a folder that you may write to.",
            ) from None
        yield


def require_unused(folder: Path) -> None:
    if not folder.exists():
        return
    if folder.is_dir() and (not any(folder.iterdir()) or _is_incomplete_start(folder)):
        return
    raise InputError(
        f"{folder} is already in use, and recil overwrites nothing.",
        "Give --out a new or empty folder. `recil resume FOLDER` goes on with a run.",
    )


def _is_incomplete_start(folder: Path) -> bool:
    """Return whether recil has claimed the folder, but has not yet written a `results.json`."""
    early = {folder / name for name in (SPLIT, CHECKPOINTS, INITIAL_WEIGHTS, BACKBONE)}
    return any(folder.glob(f"{RUN_LOCK}*")) and all(
        path in early or is_draft(path) or path.name.startswith(RUN_LOCK)
        for path in folder.rglob("*")
    )
