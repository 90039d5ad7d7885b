"""A run's folder, which is the truth about it. MLflow only publishes it."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from recil.config.files import replacing
from recil.errors import InputError, writing_to
from recil.runs.results import FORMAT_VERSION, Results
from recil.runs.summary import summarise

RESULTS = "results.json"
POWER_LOG = "power.csv"
MODEL = "model.onnx"
SPLIT = "split.json"
CHECKPOINTS = "checkpoints"
CURVES_PLOT = "curves.png"
POWER_PLOT = "power.png"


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
                f"Cannot read {folder / RESULTS}: {str(error).splitlines()[0]}",
                "Restore it from a backup, or from the run's artifacts in MLflow.",
            ) from None

    def save(self) -> None:
        self.results.summary = summarise(self.results)
        with writing_to(self.folder), replacing(self.folder / RESULTS) as draft:
            draft.write_text(self.results.as_json(), encoding="utf-8")

    def pending_model(self, task: int) -> Path:
        """Where a task's model waits until the task has been recorded."""
        return self.folder / CHECKPOINTS / f"task-{task:03}.onnx"

    def deploy_model(self) -> None:
        """Make the last recorded task's model the run's."""
        pending = self.pending_model(len(self.results.tasks) - 1)
        if pending.exists():
            pending.replace(self.folder / MODEL)
