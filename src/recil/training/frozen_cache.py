"""Caches the outputs of frozen functions, such as teachers, for each view of an image.

A view is an augmented version of an image: with flips alone, there are only two. Every batch that
fills the cache has the same shape, so a view's outputs do not depend on the other images in its
batch. A cache that is refilled after a resume therefore holds exactly the same numbers.
"""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from recil.learning.plan import Frozen, Lifetime
from recil.training.augment import augment, draw_flips
from recil.training.engine import TrainingSetup
from recil.training.loader import ImageLoader, send

_VIEWS = {"none": 1, "flip": 2}  # per image; random crops and angles give infinitely many
_PIXELS_PER_FILL = 64 * 32 * 32
_LEAST_FILL_IMAGES = 8
EARLY_STAGES = "early stages"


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
    def __init__(
        self, training: TrainingSetup, loader: ImageLoader, early_stages: nn.Module | None = None
    ) -> None:
        """Start empty. All networks get the output of `early_stages` in place of images."""
        self._training, self._loader = training, loader
        self._early = early_stages and Frozen(
            early_stages.eval(), lambda output: [output], Lifetime.UNTIL_JOINT_UPDATE
        )
        self.early_passes = 0  # how many images the early stages have processed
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

    def prepare_inputs(self, ids: Tensor) -> None:
        """Cache the early stages' outputs for `ids`, if they fit in `--cache-mb`."""
        if self._early and len(ids):
            self.early_passes += self._fill(EARLY_STAGES, self._early, ids.unique(), math.inf)

    def inputs(self, ids: Tensor, is_flipped: bool = False) -> Tensor:
        """Return what the networks take for the images `ids`."""
        if EARLY_STAGES in self._tables:
            return self._cached_inputs(ids, torch.full_like(ids, is_flipped))
        return self._past_early_stages(self._view(ids, is_flipped))

    def augmented(self, ids: Tensor) -> tuple[Tensor, Tensor]:
        """Return the inputs for a random view of each image, and a mask of the flipped ones."""
        if EARLY_STAGES in self._tables:
            flipped = draw_flips(len(ids), self._training.augment)
            return self._cached_inputs(ids, flipped), flipped
        images, flipped = augment(self._loader.images(ids), self._training.augment)
        return self._past_early_stages(images), flipped

    def pooled(self, backbone: nn.Module, ids: Tensor) -> Tensor:
        """Return the pooled features of the images `ids`, with `backbone` in eval mode."""
        if not self._early:
            return self._loader.pooled(backbone, ids)
        backbone.eval()
        with torch.no_grad(), self._training.engine.autocast(self._loader.device):
            batches = ids.split(self._loader.plain_batch_size)
            return torch.cat([backbone(self.inputs(batch)).pooled.float() for batch in batches])

    def look_up(
        self, frozen: Iterable[str], ids: Tensor, flipped: Tensor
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

    def _view(self, ids: Tensor, is_flipped: bool) -> Tensor:
        images = self._loader.images(ids)
        return images.flip(3) if is_flipped else images

    def _cached_inputs(self, ids: Tensor, flipped: Tensor) -> Tensor:
        (inputs,) = self.look_up([EARLY_STAGES], ids, flipped)[EARLY_STAGES]
        return inputs.contiguous(memory_format=self._training.engine.memory_format)

    def _past_early_stages(self, images: Tensor) -> Tensor:
        if not self._early:
            return images
        self.early_passes += len(images)
        with self._training.engine.autocast(self._loader.device):
            return self._early(images)[0]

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
        for batch_ids, view, computed in self.computed(function, missing):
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

    def computed(self, function: Frozen, ids: Tensor) -> Iterator[tuple[Tensor, int, list[Tensor]]]:
        """Yield a batch's ids, a view's number and the function's outputs, without caching them."""
        function.module.eval()
        inputs = self._view if function is self._early else self.inputs
        for batch_ids in ids.split(self.fill_size):
            padded = batch_ids[torch.arange(self.fill_size) % len(batch_ids)]
            for view in range(int(view_count(self._training))):
                with self._training.engine.autocast(self._loader.device):
                    outputs = function(inputs(padded, bool(view)))
                yield batch_ids, view, [output[: len(batch_ids)] for output in outputs]
