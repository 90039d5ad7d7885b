"""A run folder is written by one process at a time, and never overwritten."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from recil.config.files import is_draft
from recil.config.locks import LockHeldError, holding
from recil.errors import InputError, name_some, writing_to
from recil.runs.checkpoint import INITIAL_WEIGHTS
from recil.runs.folder import CHECKPOINTS, SPLIT

_LOCK = ".recil-lock"
_OUTPUT = ".recil-output"  # lists the files that recil has written


@contextmanager
def claimed(folder: Path) -> Iterator[None]:
    """Be the folder's only writer for the length of the block."""
    with ExitStack() as lock:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            lock.enter_context(holding(folder / _LOCK, "recil"))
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
    if folder.is_dir() and (not any(folder.iterdir()) or _is_a_start_only(folder)):
        return
    raise InputError(
        f"{folder} is already in use, and recil overwrites nothing.",
        "Give --out a new or empty folder. `recil resume FOLDER` goes on with a run.",
    )


def claim_for_output(folder: Path, files: Sequence[str], anew: str | None = None) -> None:
    """For a report, a plan or a page, which can be made again, and so may replace an earlier one.

    What recil wrote earlier to the subfolder `anew` goes, so that none of it passes for current.
    """
    listing = folder / _OUTPUT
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


def _is_a_start_only(folder: Path) -> bool:
    """Whether recil has claimed it, but has not got as far as a `results.json`."""
    early = {folder / name for name in (SPLIT, CHECKPOINTS, INITIAL_WEIGHTS)}
    return any(folder.glob(f"{_LOCK}*")) and all(
        path in early or is_draft(path) or path.name.startswith(_LOCK) for path in folder.rglob("*")
    )
