"""Caches the outputs of frozen functions, such as teachers, for each view of an image.

A view is an augmented version of an image: with flips alone, there are only two. Every batch that
fills the cache has the same shape, so a view's outputs do not depend on the other images in its
batch. A cache that is refilled after a resume therefore holds exactly the same numbers.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from recil.learning.plan import Frozen, Lifetime
from recil.training.engine import TrainingSetup
from recil.training.loader import ImageLoader, send

_VIEWS = {"none": 1, "flip": 2}  # per image; random crops give infinitely many
_PIXELS_PER_FILL = 64 * 32 * 32
_LEAST_FILL_IMAGES = 8


@dataclass(frozen=True)
class _Table:
    module: nn.Module
    lifetime: Lifetime
    ids: Tensor  # sorted
    outputs: list[Tensor]  # each is ids × views × its own shape

    @property
    def size_bytes(self) -> int:
        return sum(output.nbytes for output in self.outputs)

    def only(self, ids: Tensor) -> "_Table":
        kept = torch.isin(self.ids, ids).nonzero().flatten()
        outputs = [output[kept.to(output.device)] for output in self.outputs]
        return _Table(self.module, self.lifetime, self.ids[kept], outputs)


def view_count(training: TrainingSetup) -> float:
    return _VIEWS.get(training.augment, math.inf)


def is_worth_filling(training: TrainingSetup, missing_images: float, uses: float) -> bool:
    """Return whether filling the cache takes fewer forward passes than recomputing at each use."""
    return training.engine.cache_bytes > 0 and missing_images * view_count(training) < uses


class FrozenCache:
    def __init__(self, training: TrainingSetup, loader: ImageLoader) -> None:
        self._training, self._loader = training, loader
        self._tables: dict[str, _Table] = {}
        self.fill_size = max(_LEAST_FILL_IMAGES, _PIXELS_PER_FILL // loader.size_px**2)

    @property
    def names(self) -> list[str]:
        return list(self._tables)

    @property
    def size_bytes(self) -> int:
        return sum(table.size_bytes for table in self._tables.values())

    def prepare(self, frozen: Mapping[str, Frozen], ids: Tensor, uses: float) -> dict[str, int]:
        """Cache the functions' outputs for `ids`, where that saves work and fits in `--cache-mb`.

        `uses` is how many images the phase will train on, over all epochs. Return how many images
        each function processed.
        """
        ids = ids.unique()
        return {name: self._fill(name, function, ids, uses) for name, function in frozen.items()}

    def look_up(
        self, frozen: Mapping[str, Frozen], ids: Tensor, flipped: Tensor
    ) -> dict[str, list[Tensor]]:
        """Return the batch's cached outputs by name, leaving out functions that are not cached."""
        found = {}
        for name in filter(self._tables.__contains__, frozen):
            table = self._tables[name]
            places = torch.stack([torch.searchsorted(table.ids, ids), flipped.long()])
            rows, views = send(places, self._loader.device)
            found[name] = [output[rows, views] for output in table.outputs]
        return found

    def end_phase(self) -> None:
        self._tables = {
            name: table for name, table in self._tables.items() if table.lifetime != Lifetime.PHASE
        }

    def end_task(self, exemplar_ids: Tensor) -> None:
        """Drop all but the exemplars' outputs of functions that last until a joint update.

        No other image of this task is trained on again before then.
        """
        self._tables = {
            name: table.only(exemplar_ids)
            for name, table in self._tables.items()
            if table.lifetime == Lifetime.UNTIL_JOINT_UPDATE
        }

    def _fill(self, name: str, function: Frozen, ids: Tensor, uses: float) -> int:
        old = self._tables.pop(name, None)
        if old and old.module is not function.module:
            old = None
        missing = ids[~torch.isin(ids, old.ids)] if old else ids
        if old and not len(missing):
            self._tables[name] = old
            return 0
        if not is_worth_filling(self._training, len(missing), uses):
            return 0

        views, passes = int(view_count(self._training)), 0
        all_ids = torch.cat([old.ids, missing]).sort().values if old else missing
        outputs: list[Tensor] = []
        for batch_ids, view, computed in self._computed(function, missing, views):
            passes += self.fill_size
            if not outputs:
                needed_bytes = len(all_ids) * views * sum(one[0].nbytes for one in computed)
                if self.size_bytes + needed_bytes > self._training.engine.cache_bytes:
                    return passes
                outputs = [one.new_empty(len(all_ids), views, *one.shape[1:]) for one in computed]
            rows = torch.searchsorted(all_ids, batch_ids)
            for output, one in zip(outputs, computed, strict=True):
                output[rows, view] = one
        if old:
            for output, kept in zip(outputs, old.outputs, strict=True):
                output[torch.searchsorted(all_ids, old.ids)] = kept
        self._tables[name] = _Table(function.module, function.lifetime, all_ids, outputs)
        return passes

    def _computed(
        self, function: Frozen, ids: Tensor, views: int
    ) -> Iterator[tuple[Tensor, int, list[Tensor]]]:
        function.module.eval()
        for batch_ids in ids.split(self.fill_size):
            padded = batch_ids[torch.arange(self.fill_size) % len(batch_ids)]
            images = self._loader.images(padded)
            for view in range(views):
                with self._training.engine.autocast(self._loader.device):
                    outputs = function(images.flip(3) if view else images)
                yield batch_ids, view, [output[: len(batch_ids)] for output in outputs]
