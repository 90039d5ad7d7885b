"""Runs a task's network over photos, and remembers what its extractor made of each."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors.torch import load, save
from torch import Tensor

from recil.inference.extractor import Extracted, Extractor
from recil.models.graph import Graph
from recil.training.frozen_forward import run_graph
from recil.training.loader import ImageLoader

_DIGESTS = "digests"


class Memo:
    """One extractor's outputs, by the digest of each photo's pixels."""

    def __init__(self, digests: NDArray[np.int64], stored: bytes | None = None) -> None:
        """Take the digest of each row of the pixel store, and what `as_bytes` gave earlier."""
        self._digests, self._used = digests, set[int]()
        self._outputs: dict[int, Sequence[Tensor]] = {}
        self.has_grown = False
        if stored:
            tensors = load(stored)
            self._note(tensors.pop(_DIGESTS).tolist(), [tensors[name] for name in sorted(tensors)])

    def outputs(
        self, loader: ImageLoader, ids: Tensor, extract: Callable[[Tensor], Sequence[Tensor]]
    ) -> list[Tensor]:
        """Return the outputs for `ids`. `extract` gets the ids of the photos that are new."""
        digests = self._digests[loader.image_set.rows[ids.numpy()]].tolist()
        by_digest = zip(digests, ids.tolist(), strict=True)
        if new := {digest: one for digest, one in by_digest if digest not in self._outputs}:
            self._note(list(new), extract(torch.tensor([*new.values()])))
            self.has_grown = True
        self._used.update(digests)
        return [column.to(loader.device) for column in self._stacked(digests)]

    def as_bytes(self) -> bytes:
        """Return the outputs that have been asked for, so that those of deleted photos go."""
        digests = sorted(self._used)
        columns = {str(place): column for place, column in enumerate(self._stacked(digests))}
        return save({_DIGESTS: torch.tensor(digests, dtype=torch.int64), **columns})

    def _note(self, digests: list[int], columns: Sequence[Tensor]) -> None:
        rows = zip(*(column.cpu() for column in columns), strict=True)
        self._outputs.update(zip(digests, rows, strict=True))

    def _stacked(self, digests: list[int]) -> list[Tensor]:
        return [torch.stack(rows) for rows in zip(*map(self._outputs.get, digests), strict=True)]


class Reader:
    def __init__(
        self, extractor: Extractor, graph: Graph | None = None, memo: Memo | None = None
    ) -> None:
        """Read with the extractor's `graph` if there is one, and otherwise with torch."""
        self.extractor, self.graph, self._memo = extractor, graph, memo

    @torch.no_grad()
    def read(self, loader: ImageLoader, ids: Tensor) -> Extracted:
        self.extractor.eval()

        def extract(ids: Tensor) -> list[Tensor]:
            with loader.sharing_cores() if self.graph else nullcontext():
                return loader.apply(self._forward(self.extractor), ids)

        extracted = self._memo.outputs(loader, ids, extract) if self._memo else extract(ids)
        return self.extractor.reading(extracted)

    @torch.no_grad()
    def logits_on_cpu(self, loader: ImageLoader, ids: Tensor) -> Tensor:
        """Return the logits that an export should give."""
        if loader.device.type == "cpu":
            return self.read(loader, ids).logits
        extractor = self.extractor.on_cpu()
        return extractor.reading(self._forward(extractor)(loader.images(ids).cpu())).logits

    def _forward(self, extractor: Extractor) -> Callable[[Tensor], Sequence[Tensor]]:
        return partial(run_graph, self.graph) if self.graph else extractor
