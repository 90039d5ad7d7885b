"""Saves what a method needs to continue after a task, as safetensors, which hold no code."""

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
    increments: list[int]  # classes per task since the last joint one, which metadata all so far
    state: Mapping[str, torch.Tensor]
    exemplars: list[torch.Tensor]  # image ids for each label, best first
    exemplar_pixels: torch.Tensor  # in that order; lets the run go on if the photos are gone
    cached: Sequence[str] = ()  # names of the frozen functions that the fast engine had cached

    def save(self, run_folder: Path, task: int) -> str:
        """Write the checkpoint of `task`, and return its path relative to the run folder."""
        tensors = {_STATE + name: tensor for name, tensor in self.state.items()}
        tensors["exemplar_pixels"] = self.exemplar_pixels
        metadata = {
            "increments": json.dumps(self.increments),
            "exemplars": json.dumps([ids.tolist() for ids in self.exemplars]),
            "cached": json.dumps(list(self.cached)),
        }
        save_tensors(run_folder / checkpoint_name(task), tensors, metadata)
        return checkpoint_name(task)

    @classmethod
    def load(cls, path: Path) -> Self:
        tensors, metadata = load_tensors(path)
        pixels = tensors.pop("exemplar_pixels")
        return cls(
            json.loads(metadata["increments"]),
            {name.removeprefix(_STATE): tensor for name, tensor in tensors.items()},
            [torch.tensor(ids, dtype=torch.int64) for ids in json.loads(metadata["exemplars"])],
            pixels,
            json.loads(metadata.get("cached", "[]")),
        )


def save_tensors(
    path: Path, tensors: Mapping[str, torch.Tensor], metadata: dict[str, str] | None = None
) -> None:
    # Copy them, since safetensors refuses tensors that share memory.
    copies = {name: tensor.to("cpu", copy=True).contiguous() for name, tensor in tensors.items()}
    with writing_to(path.parent):
        path.parent.mkdir(exist_ok=True)
        with replacing(path) as draft:
            draft.write_bytes(save(copies, metadata))


def load_tensors(path: Path) -> tuple[dict[str, torch.Tensor], dict[str, str]]:
    """Return the tensors and the metadata of a safetensors file."""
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
    """Delete all checkpoints except those of `task` and the task before it."""
    for older in range(task - 1):
        (run.folder / checkpoint_name(older)).unlink(missing_ok=True)
        run.pending_split(older).unlink(missing_ok=True)


def checkpoint_name(task: int) -> str:
    return f"{CHECKPOINTS}/task-{task:03}.safetensors"
