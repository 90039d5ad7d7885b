"""Runs a task's network over photos, and caches its extractor's outputs for each."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial

import numpy as np
import safetensors.torch
import torch
from numpy.typing import NDArray
from torch import Tensor

from recil.inference.extractor import Extractor, ExtractorOutputs
from recil.models.graph import Graph
from recil.training.frozen_forward import run_graph
from recil.training.loader import ImageLoader

_DIGESTS = "digests"


class ExtractorCache:
    """One extractor's outputs, by the digest of each photo's pixels.

    Args:
        row_digests: The digest of each row of the pixel store.
        stored: What `as_bytes` has returned earlier.
    """

    def __init__(self, row_digests: NDArray[np.int64], stored: bytes | None = None) -> None:
        self._row_digests = row_digests
        self._outputs: dict[int, Sequence[Tensor]] = {}
        self._used_digests: set[int] = set()
        self.has_grown = False
        if stored:
            tensors = safetensors.torch.load(stored)
            digests = tensors.pop(_DIGESTS).tolist()
            self._add(digests, [tensors[name] for name in sorted(tensors)])

    def outputs(
        self, loader: ImageLoader, ids: Tensor, extract: Callable[[Tensor], Sequence[Tensor]]
    ) -> list[Tensor]:
        """Return the outputs for `ids`. `extract` gets the ids of the photos not yet cached."""
        rows = loader.image_set.rows[ids.numpy()]
        digests = self._row_digests[rows].tolist()

        missing_ids = {}  # by digest, so that identical photos are extracted once
        for digest, photo_id in zip(digests, ids.tolist(), strict=True):
            if digest not in self._outputs:
                missing_ids[digest] = photo_id
        if missing_ids:
            extracted = extract(torch.tensor(list(missing_ids.values())))
            self._add(list(missing_ids), extracted)
            self.has_grown = True

        self._used_digests.update(digests)
        return [batch.to(loader.device) for batch in self._batches(digests)]

    def as_bytes(self) -> bytes:
        """Serialise the outputs that have been asked for, so that those of deleted photos go."""
        digests = sorted(self._used_digests)
        tensors = {_DIGESTS: torch.tensor(digests, dtype=torch.int64)}
        for index, batch in enumerate(self._batches(digests)):
            tensors[str(index)] = batch
        return safetensors.torch.save(tensors)

    def _add(self, digests: list[int], batches: Sequence[Tensor]) -> None:
        """Add the extractor's outputs, each of which has one row per digest."""
        batches_on_cpu = [batch.cpu() for batch in batches]
        outputs_by_photo = zip(*batches_on_cpu, strict=True)
        self._outputs.update(zip(digests, outputs_by_photo, strict=True))

    def _batches(self, digests: list[int]) -> list[Tensor]:
        """Return the extractor's outputs, each with one row per digest."""
        outputs_by_photo = [self._outputs[digest] for digest in digests]
        return [torch.stack(rows) for rows in zip(*outputs_by_photo, strict=True)]


class NetworkRunner:
    """Runs a network in evaluation mode: through its exported `graph` if given, else in torch."""

    def __init__(
        self, extractor: Extractor, graph: Graph | None = None, cache: ExtractorCache | None = None
    ) -> None:
        self.extractor = extractor
        self._graph = graph
        self._cache = cache

    @torch.no_grad()
    def run(self, loader: ImageLoader, ids: Tensor) -> ExtractorOutputs:
        """Return the logits and features of the loader's photos `ids`."""
        self.extractor.eval()
        if self._cache:
            outputs = self._cache.outputs(loader, ids, partial(self._extract, loader))
        else:
            outputs = self._extract(loader, ids)
        return self.extractor.apply_head(outputs)

    @torch.no_grad()
    def logits_on_cpu(self, loader: ImageLoader, ids: Tensor) -> Tensor:
        """Return the logits that an export should give."""
        if loader.device.type == "cpu":
            return self.run(loader, ids).logits
        extractor = self.extractor.on_cpu()
        forward = self._forward_of(extractor)
        outputs = forward(loader.images(ids).cpu())
        return extractor.apply_head(outputs).logits

    def _extract(self, loader: ImageLoader, ids: Tensor) -> list[Tensor]:
        with loader.sharing_cores() if self._graph else nullcontext():
            return loader.apply(self._forward_of(self.extractor), ids)

    def _forward_of(self, extractor: Extractor) -> Callable[[Tensor], Sequence[Tensor]]:
        return partial(run_graph, self._graph) if self._graph else extractor
