"""A run's folder is the authoritative record of the run. MLflow only gets a copy."""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from recil.runs.results import FORMAT_VERSION, Results
from recil.runs.summary import summarise
from recil.support.errors import InputError, reason_for, writing_to
from recil.support.files import replacing

RESULTS = "results.json"
POWER_LOG = "power.csv"
MODEL = "model.onnx"
SPLIT = "split.json"
ANSWERS = "answers"
CACHE = "cache"
CHECKPOINTS = "checkpoints"
INITIAL_WEIGHTS = f"{CHECKPOINTS}/initial.safetensors"
CURVES_PLOT = "curves.png"
POWER_PLOT = "power.png"
TRAINING_PLOT = "training.png"
# Second copies of the two files that nothing else could rebuild.
SPARES = {name: f"{CHECKPOINTS}/spare-{name}" for name in (RESULTS, SPLIT)}


def checkpoint_name(task: int) -> str:
    return f"{CHECKPOINTS}/task-{task:03}.safetensors"


@dataclass(frozen=True)
class Run:
    """A run's `folder`, and the `results` that the folder's `results.json` holds."""

    folder: Path
    results: Results

    @classmethod
    def open(cls, folder: Path) -> Self:
        """Read the run in `folder`. Raise `InputError` if it holds no readable run."""
        try:
            stored = json.loads((folder / RESULTS).read_bytes())
            if stored["format_version"] > FORMAT_VERSION:
                raise InputError(f"{folder} was written by a newer recil.", "Update recil.")
            return cls(folder, Results.model_validate(stored))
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

    def save(self) -> None:
        """Recompute the summary, and replace `results.json` atomically."""
        self.results.summary = summarise(self.results)
        with writing_to(self.folder), replacing(self.folder / RESULTS) as draft:
            draft.write_text(self.results.as_json(), encoding="utf-8")
        self._keep_spare(RESULTS)

    def answers_file(self, task: int) -> Path:
        return self.folder / ANSWERS / f"task-{task:03}.json"

    def pending_model(self, task: int) -> Path:
        """Return the path of a task's model before it is deployed, or after it is replaced."""
        return self.folder / CHECKPOINTS / f"task-{task:03}.onnx"

    def pending_split(self, task: int) -> Path:
        """Return the path of a task's split before it is in use, or after it is replaced.

        Only an update changes the split.
        """
        return self.folder / CHECKPOINTS / f"task-{task:03}.split.json"

    def keep_for_undo(self, next_task: int) -> None:
        """Copy the model and split that `next_task` will replace, and delete older model copies."""
        copies = {}
        if (deployed := self.results.deployed_task) and (self.folder / MODEL).exists():
            copies[MODEL] = self.pending_model(deployed.task)
        if self.pending_split(next_task).exists():
            copies[SPLIT] = self.pending_split(next_task - 1)
        needed = {
            *copies.values(),
            self.pending_model(next_task - 1),
            self.pending_model(next_task),
        }
        with writing_to(self.folder):
            for model in set((self.folder / CHECKPOINTS).glob("task-*.onnx")) - needed:
                model.unlink()
            for name, copy in copies.items():
                with replacing(copy) as draft:
                    shutil.copyfile(self.folder / name, draft)

    def deploy(self) -> None:
        """Move the model and the split that match the recorded tasks into place."""
        pending = {SPLIT: self.pending_split(len(self.results.tasks) - 1)}
        if deployed := self.results.deployed_task:
            pending[MODEL] = self.pending_model(deployed.task)
        with writing_to(self.folder):
            for name, path in pending.items():
                if path.exists():
                    path.replace(self.folder / name)
        self._keep_spare(SPLIT)

    def _keep_spare(self, name: str) -> None:
        path, spare = self.folder / name, self.folder / SPARES[name]
        if not (path.exists() and spare.parent.exists()):
            return
        is_current = spare.exists() and spare.read_bytes() == path.read_bytes()
        if not is_current and (name == RESULTS or is_valid(name, path)):
            with writing_to(self.folder), replacing(spare) as draft:
                shutil.copyfile(path, draft)


def is_valid(name: str, path: Path) -> bool:
    """Return whether `path` has the form of the file `name`, which is `RESULTS` or `SPLIT`."""
    try:
        stored = json.loads(path.read_bytes())
        if name == SPLIT:
            return (
                all(len(row) > 2 for row in stored["train"] + stored["val"]) and "classes" in stored
            )
        return stored["format_version"] > FORMAT_VERSION or bool(Results.model_validate(stored))
    except (OSError, ValueError, LookupError, TypeError):
        return False
