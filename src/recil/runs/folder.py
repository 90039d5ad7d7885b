"""A run's folder is the authoritative record of the run. MLflow only gets a copy."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from recil.runs import migration
from recil.runs.results import FORMAT_VERSION, Results
from recil.runs.summary import summarise
from recil.support.errors import InputError, reason_for
from recil.support.files import write_file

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
CHECKPOINTS = "checkpoints"
INITIAL_WEIGHTS = f"{CHECKPOINTS}/initial.safetensors"
CURVES_PLOT = "curves.png"
POWER_PLOT = "power.png"
TRAINING_PLOT = "training.png"
SPARE_RESULTS = f"{CHECKPOINTS}/spare-{RESULTS}"
BACKBONE = f"{CHECKPOINTS}/backbone.onnx"
PORTRAITS = f"{CHECKPOINTS}/portraits.json"
STAGED_MODEL = f"{CHECKPOINTS}/next.onnx"  # lies there only while it is being deployed
# In a checkpoint: the prefix of the method's tensors, and the name of its quantised extractor.
STATE, INT8_EXTRACTOR = "state.", "int8_extractor"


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
            return cls(folder, Results.model_validate(migration.current_results(stored, folder)))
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
        content = self.results.as_json().encode()
        for name in (RESULTS, SPARE_RESULTS):
            write_file(self.folder / name, content)

    def answers_file(self, task: int) -> Path:
        return self.folder / ANSWERS / f"task-{task:03}.json"

    def checkpoint_file(self, task: int) -> Path:
        return self.folder / checkpoint_name(task)

    def model_file(self, task: int) -> Path:
        """Return the path of a task's own model. `model.onnx` is a copy of one of these."""
        return self.checkpoint_file(task).with_suffix(".onnx")

    def split_file(self, task: int) -> Path:
        """Return the path of a task's own split. `split.json` is a copy of the last task's."""
        return self.checkpoint_file(task).with_suffix(".split.json")
