"""A run's folder, which is the truth about it. MLflow only publishes it."""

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
CHECKPOINTS = "checkpoints"
INITIAL_WEIGHTS = f"{CHECKPOINTS}/initial.safetensors"
CURVES_PLOT = "curves.png"
POWER_PLOT = "power.png"
TRAINING_PLOT = "training.png"


@dataclass(frozen=True)
class Run:
    folder: Path
    results: Results

    @classmethod
    def open(cls, folder: Path) -> Self:
        try:
            stored = json.loads((folder / RESULTS).read_bytes())
            if stored["format_version"] > FORMAT_VERSION:
                raise InputError(f"{folder} was written by a newer recil.", "Update recil.")
            return cls(folder, Results.model_validate(stored))
        except (FileNotFoundError, NotADirectoryError):
            raise InputError(
                f"{folder} holds no run: it has no {RESULTS}.",
                "Name a run's folder. A run that was killed while it checked its data has "
                "nothing to go on from, so start it again.",
            ) from None
        except (OSError, ValueError, LookupError, TypeError) as error:
            raise InputError(
                f"Cannot read {folder / RESULTS}: {reason_for(error)}",
                "Restore it from a backup, or from the run's artifacts in MLflow.",
            ) from None

    def save(self) -> None:
        self.results.summary = summarise(self.results)
        with writing_to(self.folder), replacing(self.folder / RESULTS) as draft:
            draft.write_text(self.results.as_json(), encoding="utf-8")

    def pending_model(self, task: int) -> Path:
        """Where a task's model lies while it is not the run's: not yet, or no longer."""
        return self.folder / CHECKPOINTS / f"task-{task:03}.onnx"

    def pending_split(self, task: int) -> Path:
        """The same for the split, which only an update changes."""
        return self.folder / CHECKPOINTS / f"task-{task:03}.split.json"

    def keep_for_undo(self, next_task: int) -> None:
        """Copy the files that `next_task`'s are about to replace."""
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
        """Make the model and the split those that the recorded tasks call for."""
        pending = {SPLIT: self.pending_split(len(self.results.tasks) - 1)}
        if deployed := self.results.deployed_task:
            pending[MODEL] = self.pending_model(deployed.task)
        with writing_to(self.folder):
            for name, path in pending.items():
                if path.exists():
                    path.replace(self.folder / name)
