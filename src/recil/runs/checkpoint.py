"""Saves what a method needs to continue after a task, as safetensors, which hold no code."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import torch
from pydantic import BaseModel
from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from recil.runs.folder import Run, checkpoint_name
from recil.support.errors import InputError, writing_to
from recil.support.files import replacing

_STATE, _NOVELTY, _TWIN, _INT8 = "state.", "novelty.", "twin.", "int8_extractor"


class Deployment(BaseModel):
    """What a task's model needs besides its weights, so that it can be exported again."""

    classes: dict[int, str]  # the name of each label that it answers
    temperature: float | None


@dataclass(frozen=True)
class Checkpoint:
    increments: list[int]  # classes per task since the last joint one, which counts all so far
    state: Mapping[str, torch.Tensor]
    exemplars: list[torch.Tensor]  # image ids for each label, best first
    exemplar_pixels: torch.Tensor  # in that order; lets the run go on if the photos are gone
    cached: Sequence[str] = ()  # names of the frozen functions that the fast engine had cached
    # Checkpoints of older releases lack the rest.
    image_counts: Sequence[int] = ()
    deployment: Deployment | None = None
    novelty: Mapping[str, torch.Tensor] = field(default_factory=dict)
    int8_extractor: bytes = b""  # an ONNX graph
    twin_state: Mapping[str, torch.Tensor] = field(default_factory=dict)  # fitted to its features

    def save(self, run_folder: Path, task: int) -> str:
        """Write the checkpoint of `task`, and return its path relative to the run folder."""
        tensors = {_STATE + name: tensor for name, tensor in self.state.items()}
        tensors |= {_NOVELTY + name: tensor for name, tensor in self.novelty.items()}
        tensors |= {_TWIN + name: tensor for name, tensor in self.twin_state.items()}
        if self.int8_extractor:
            tensors[_INT8] = torch.frombuffer(bytearray(self.int8_extractor), dtype=torch.uint8)
        tensors["exemplar_pixels"] = self.exemplar_pixels
        metadata = {
            "increments": json.dumps(self.increments),
            "exemplars": json.dumps([ids.tolist() for ids in self.exemplars]),
            "cached": json.dumps(list(self.cached)),
            "image_counts": json.dumps(list(self.image_counts)),
        }
        if self.deployment:
            metadata["deployment"] = self.deployment.model_dump_json()
        save_tensors(run_folder / checkpoint_name(task), tensors, metadata)
        return checkpoint_name(task)

    @classmethod
    def load(cls, path: Path, with_weights: bool = True) -> Self:
        tensors, metadata = load_tensors(path, None if with_weights else ["exemplar_pixels"])

        def named(prefix: str) -> dict[str, torch.Tensor]:
            return {
                key.removeprefix(prefix): tensors[key] for key in tensors if key.startswith(prefix)
            }

        deployment = metadata.get("deployment")
        return cls(
            json.loads(metadata["increments"]),
            named(_STATE),
            [torch.tensor(ids, dtype=torch.int64) for ids in json.loads(metadata["exemplars"])],
            tensors["exemplar_pixels"],
            json.loads(metadata.get("cached", "[]")),
            json.loads(metadata.get("image_counts", "[]")),
            Deployment.model_validate_json(deployment) if deployment else None,
            named(_NOVELTY),
            tensors[_INT8].numpy().tobytes() if _INT8 in tensors else b"",
            named(_TWIN),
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


def load_tensors(
    path: Path, names: Sequence[str] | None = None
) -> tuple[dict[str, torch.Tensor], dict[str, str]]:
    """Return the tensors of a safetensors file, by default all, and its metadata."""
    try:
        with safe_open(path, "pt") as file:
            tensors = {name: file.get_tensor(name) for name in names or file.keys()}
            return tensors, file.metadata() or {}
    except (OSError, SafetensorError) as error:
        raise InputError(
            f"Cannot read the checkpoint {path}: {error}.",
            "Copy the whole run folder, or restore it from a backup.",
        ) from None


def drop_old_checkpoints(run: Run, task: int) -> None:
    """Delete the checkpoints that neither the next task, an undo nor a repair could need."""
    # The model that is deployed after an undo is the one that was deployed before `task`.
    deployable = [one.task for one in run.results.tasks[:task] if one.is_deployable]
    for older in range(task - 1):
        if older not in deployable[-1:]:
            (run.folder / checkpoint_name(older)).unlink(missing_ok=True)
        run.pending_split(older).unlink(missing_ok=True)
