"""A run's folder: the names of its files, and how it is named, opened and locked.

The folder is the authoritative record of the run. MLflow only gets a copy.
"""

import json
import re
import secrets
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Self

from recil.data.folder_walk import RUN_LOCK
from recil.errors import InputError, reason_for, writing_to
from recil.files import is_draft, replacing, write_file
from recil.host import home_folder
from recil.locks import LockHeldError, holding
from recil.runs import migration
from recil.runs.results import FORMAT_VERSION, Results
from recil.runs.summary import summarise

RESULTS = "results.json"
POWER_LOG = "power.csv"
MODEL = "model.onnx"
SPLIT = "split.json"
MISFILED = "misfiled.csv"
NEXT_PHOTOS = "next-photos.csv"
ANSWERS = "answers"
CACHE = "cache"
TAUGHT = "taught"
STATION = "station"
SPOT_CHECKED = f"{STATION}/certified-task"  # the last task that spot checks have certified
CHECKPOINTS = "checkpoints"
INITIAL_WEIGHTS = f"{CHECKPOINTS}/initial.safetensors"
CURVES_PLOT = "curves.png"
POWER_PLOT = "power.png"
TRAINING_PLOT = "training.png"
SPARE_RESULTS = f"{CHECKPOINTS}/spare-{RESULTS}"
BACKBONE = f"{CHECKPOINTS}/backbone.onnx"
CLASS_SUMMARIES = f"{CHECKPOINTS}/portraits.json"
STAGED_MODEL = f"{CHECKPOINTS}/next.onnx"  # lies there only while it is being deployed

_LONGEST_NAME_PART = 40


def checkpoint_name(task: int) -> str:
    """Return the path of a task's checkpoint, relative to the run folder."""
    return f"{CHECKPOINTS}/task-{task:03}.safetensors"


@dataclass(frozen=True)
class Run:
    """A stored run.

    Attributes:
        folder: The run's folder, which holds `results.json`, `model.onnx` and the checkpoints.
        results: The contents of its `results.json`.
    """

    folder: Path
    results: Results

    @classmethod
    def open(cls, folder: Path) -> Self:
        """Read a run, whichever release has written it.

        Args:
            folder: The run's folder.

        Raises:
            InputError: If the folder holds no readable run.
        """
        try:
            stored = json.loads((folder / RESULTS).read_bytes())
            if stored["format_version"] > FORMAT_VERSION:
                raise InputError(f"{folder} was written by a newer recil.", "Update recil.")
            results = Results.model_validate(migration.current_results(stored, folder))
        except (FileNotFoundError, NotADirectoryError):
            raise InputError(
                f"{folder} holds no run: it has no {RESULTS}.",
                "Name a run's folder. A run that was killed while it checked its data "
                "cannot be resumed, so start it again.",
            ) from None
        except (OSError, ValueError, LookupError, TypeError) as error:
            raise InputError(
                f"Cannot read {folder / RESULTS}: {reason_for(error)}",
                "`recil sync RUN` restores it from its spare copy. Failing that, take it from a "
                "backup, or from the run's artifacts in MLflow.",
            ) from None
        return cls(folder, results)

    def save(self) -> None:
        """Recompute the summary, and replace `results.json` atomically."""
        self.results.summary = summarise(self.results)
        content = self.results.as_json().encode()
        for name in (RESULTS, SPARE_RESULTS):
            write_file(self.folder / name, content)

    def save_quickly(self) -> None:
        """Save as `save` does, but do not wait for the disk.

        That outlasts a kill. After a power cut, the spare copy has the state of the last `save`.
        """
        self.results.summary = summarise(self.results)
        with writing_to(self.folder), replacing(self.folder / RESULTS, flushes=False) as draft:
            draft.write_bytes(self.results.as_json().encode())

    @property
    def is_served(self) -> bool:
        """Whether a station has been started on this folder, or on the one that it is a copy of."""
        return (self.folder / TAUGHT).is_dir()

    @property
    def initial_weights_file(self) -> Path:
        """The path of the network's weights from before the first task."""
        return self.folder / INITIAL_WEIGHTS

    def answers_file(self, task: int) -> Path:
        """Return the path of a task's answers for its validation and test photos."""
        return self.folder / ANSWERS / f"task-{task:03}.json"

    def checkpoint_file(self, task: int) -> Path:
        """Return the path of a task's checkpoint."""
        return self.folder / checkpoint_name(task)

    def model_file(self, task: int) -> Path:
        """Return the path of a task's own model, whose weights lie in files beside it."""
        return self.checkpoint_file(task).with_suffix(".onnx")

    def split_file(self, task: int) -> Path:
        """Return the path of a task's own split. `split.json` is a copy of the last task's."""
        return self.checkpoint_file(task).with_suffix(".split.json")


def unique_name(*parts: str | None) -> str:
    """Join the parts that are given, and a random suffix, into a name that suits a file."""
    shortened = [part[:_LONGEST_NAME_PART] for part in parts if part]
    name = "-".join([*shortened, secrets.token_hex(2)])
    return re.sub(r"[^\w.]+", "-", name)


def default_folder(name: str, kind: str = "runs") -> Path:
    """Return a path in recil's home folder that starts with the present date and time."""
    return home_folder(kind) / f"{datetime.now():%Y%m%d-%H%M}-{name}"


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
    """Raise `InputError` if a new run in this folder would overwrite something."""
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
    if not any(folder.glob(f"{RUN_LOCK}*")):
        return False
    written_first = {folder / name for name in (SPLIT, CHECKPOINTS, INITIAL_WEIGHTS, BACKBONE)}
    return all(
        path in written_first or is_draft(path) or path.name.startswith(RUN_LOCK)
        for path in folder.rglob("*")
    )
