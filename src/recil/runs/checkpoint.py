"""What a method needs to go on after a task, as safetensors: data, and no code."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from recil.runs.folder import CHECKPOINTS, Run
from recil.support.errors import InputError, writing_to
from recil.support.files import replacing

_STATE = "state."


@dataclass(frozen=True)
class Checkpoint:
    increments: list[int]  # since the last joint task, whose entry is all classes up to it
    state: Mapping[str, torch.Tensor]
    exemplars: list[torch.Tensor]  # image ids for each label, best first
    exemplar_pixels: torch.Tensor  # in that order, so that the run outlives its photos
    cached: Sequence[str] = ()  # the frozen functions whose outputs the fast engine was keeping

    def save(self, run_folder: Path, task: int) -> str:
        """Returns the file's name within the run folder."""
        tensors = {_STATE + name: tensor for name, tensor in self.state.items()}
        tensors["exemplar_pixels"] = self.exemplar_pixels
        counts = {
            "increments": json.dumps(self.increments),
            "exemplars": json.dumps([ids.tolist() for ids in self.exemplars]),
            "cached": json.dumps(list(self.cached)),
        }
        save_tensors(run_folder / checkpoint_name(task), tensors, counts)
        return checkpoint_name(task)

    @classmethod
    def load(cls, path: Path) -> Self:
        tensors, counts = load_tensors(path)
        pixels = tensors.pop("exemplar_pixels")
        return cls(
            json.loads(counts["increments"]),
            {name.removeprefix(_STATE): tensor for name, tensor in tensors.items()},
            [torch.tensor(ids, dtype=torch.int64) for ids in json.loads(counts["exemplars"])],
            pixels,
            json.loads(counts.get("cached", "[]")),
        )


def save_tensors(
    path: Path, tensors: Mapping[str, torch.Tensor], metadata: dict[str, str] | None = None
) -> None:
    # Copies, since safetensors refuses tensors that share memory.
    copies = {name: tensor.to("cpu", copy=True).contiguous() for name, tensor in tensors.items()}
    with writing_to(path.parent):
        path.parent.mkdir(exist_ok=True)
        with replacing(path) as draft:
            draft.write_bytes(save(copies, metadata))


def load_tensors(path: Path) -> tuple[dict[str, torch.Tensor], dict[str, str]]:
    """The tensors and the metadata."""
    try:
        with safe_open(path, "pt") as file:
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            return tensors, file.metadata() or {}
    except (OSError, SafetensorError) as error:
        raise InputError(
            f"Cannot read the checkpoint {path}: {error}.",
            "Copy the whole run folder, or restore it from a backup.",
        ) from None


def drop_old_checkpoints(run: Run, task: int) -> None:
    """Keep this task's and the one before it."""
    for older in range(task - 1):
        (run.folder / checkpoint_name(older)).unlink(missing_ok=True)
        run.pending_split(older).unlink(missing_ok=True)


def checkpoint_name(task: int) -> str:
    return f"{CHECKPOINTS}/task-{task:03}.safetensors"
