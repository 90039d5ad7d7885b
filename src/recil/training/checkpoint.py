"""Saves what a method needs to continue after a task, as safetensors, which hold no code."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save

from recil.errors import InputError
from recil.files import write_file
from recil.models.graph import INT8_EXTRACTOR, STATE
from recil.shared_files import LEAST_SHARED_BYTES, SHARED, files_of_checkpoint, share


@dataclass(frozen=True)
class Checkpoint:
    """A method's state after a task."""

    increments: list[int]  # new classes per task, from the last joint task, which counts all
    state: Mapping[str, torch.Tensor]
    exemplars: list[torch.Tensor]  # image ids for each label, best first
    exemplar_pixels: torch.Tensor  # in that order; lets the run go on if the photos are gone
    cached: Sequence[str] = ()  # names of the frozen functions that the fast engine had cached
    image_counts: Sequence[int] = ()
    int8_extractor: bytes = b""  # an ONNX graph

    def save(self, path: Path) -> None:
        tensors = {STATE + name: tensor for name, tensor in self.state.items()}
        if self.int8_extractor:
            content = bytearray(self.int8_extractor)
            tensors[INT8_EXTRACTOR] = torch.frombuffer(content, dtype=torch.uint8)
        tensors["exemplar_pixels"] = self.exemplar_pixels

        metadata = {
            "increments": json.dumps(self.increments),
            "exemplars": json.dumps([ids.tolist() for ids in self.exemplars]),
            "cached": json.dumps(list(self.cached)),
            "image_counts": json.dumps(list(self.image_counts)),
        }
        large = [name for name, tensor in tensors.items() if tensor.nbytes >= LEAST_SHARED_BYTES]
        contents = (as_safetensors({name: tensors.pop(name)}, None) for name in large)
        metadata[SHARED] = json.dumps([share(content, path) for content in contents])
        save_tensors(path, tensors, metadata)

    @classmethod
    def load(cls, path: Path) -> Self:
        tensors, metadata = load_tensors(path)
        state = {
            name.removeprefix(STATE): tensor
            for name, tensor in tensors.items()
            if name.startswith(STATE)
        }
        exemplar_ids = json.loads(metadata["exemplars"])
        int8_extractor = b""
        if INT8_EXTRACTOR in tensors:
            int8_extractor = tensors[INT8_EXTRACTOR].numpy().tobytes()

        return cls(
            increments=json.loads(metadata["increments"]),
            state=state,
            exemplars=[torch.tensor(ids, dtype=torch.int64) for ids in exemplar_ids],
            exemplar_pixels=tensors["exemplar_pixels"],
            cached=json.loads(metadata["cached"]),
            image_counts=json.loads(metadata["image_counts"]),
            int8_extractor=int8_extractor,
        )


def save_tensors(
    path: Path, tensors: Mapping[str, torch.Tensor], metadata: dict[str, str] | None = None
) -> None:
    """Write a safetensors file atomically."""
    write_file(path, as_safetensors(tensors, metadata))


def as_safetensors(tensors: Mapping[str, torch.Tensor], metadata: dict[str, str] | None) -> bytes:
    """Return the content of a safetensors file."""
    # Copy them, since safetensors refuses tensors that share memory.
    copies = {name: tensor.to("cpu", copy=True).contiguous() for name, tensor in tensors.items()}
    return save(copies, metadata)


def load_tensors(path: Path) -> tuple[dict[str, torch.Tensor], dict[str, str]]:
    """Return the tensors of a safetensors file, with any that it shares, and its metadata."""
    try:
        tensors: dict[str, torch.Tensor] = {}
        for part in files_of_checkpoint(path):
            tensors |= load_file(part)
        with safe_open(path, "pt") as file:
            return tensors, file.metadata() or {}
    except (OSError, SafetensorError) as error:
        raise InputError(
            f"Cannot read the checkpoint {path}: {error}.",
            "Copy the whole run folder, or restore it from a backup.",
        ) from None
