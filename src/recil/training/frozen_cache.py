"""Caches the outputs of frozen functions, such as teachers, for each view of an image.

A view is an augmented version of an image: with flips alone, there are only two. Every batch that
fills the cache has the same shape, so a view's outputs do not depend on the other images in its
batch. A cache that is refilled after a resume therefore holds exactly the same numbers.
"""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from recil.learning.plan import Frozen, Lifetime
from recil.training.augment import augmented, draw_flips
from recil.training.engine import TrainingSetup
from recil.training.loader import ImageLoader, to_device

EARLY_STAGES = "early stages"  # the name under which the frozen first stages are cached
_VIEWS_PER_IMAGE = {"none": 1, "flip": 2}  # random crops and angles give infinitely many
_PIXELS_PER_FILL_BATCH = 64 * 32 * 32
_LEAST_FILL_BATCH_SIZE = 8


def view_count(training: TrainingSetup) -> float:
    """Return how many different views of one image the augmentation can give."""
    return _VIEWS_PER_IMAGE.get(training.augment, math.inf)


def is_worth_filling(training: TrainingSetup, missing_images: float, uses: float) -> bool:
    """Return whether filling the cache takes fewer forward passes than recomputing at each use."""
    return training.engine.cache_bytes > 0 and missing_images * view_count(training) < uses


@dataclass(frozen=True)
class _CachedOutputs:
    """One frozen function's outputs for all views of some images."""

    module: nn.Module
    lifetime: Lifetime
    ids: Tensor  # sorted
    outputs: list[Tensor]  # each is ids × views × the shape of one output

    @property
    def size_bytes(self) -> int:
        return sum(output.nbytes for output in self.outputs)

    def only(self, ids: Tensor) -> "_CachedOutputs":
        rows = torch.isin(self.ids, ids).nonzero().flatten()
        outputs = [output[rows.to(output.device)] for output in self.outputs]
        return replace(self, ids=self.ids[rows], outputs=outputs)


class FrozenCache:
    """Supplies a phase with its networks' inputs, and with the outputs of its frozen functions.

    If `early_stages` is given, the inputs are their outputs in place of images.

    Attributes:
        early_passes: How many images the early stages have processed so far.
        fill_size: The size of each batch that fills the cache.
    """

    def __init__(
        self, training: TrainingSetup, loader: ImageLoader, early_stages: nn.Module | None = None
    ) -> None:
        self._training = training
        self._loader = loader
        self._cached: dict[str, _CachedOutputs] = {}
        self._early_stages: Frozen | None = None
        if early_stages is not None:
            self._early_stages = Frozen(
                early_stages.eval(), lambda output: [output], Lifetime.UNTIL_JOINT_UPDATE
            )
        self.early_passes = 0
        self.fill_size = max(_LEAST_FILL_BATCH_SIZE, _PIXELS_PER_FILL_BATCH // loader.size_px**2)

    @property
    def names(self) -> list[str]:
        """The names of the functions that are cached."""
        return list(self._cached)

    @property
    def size_bytes(self) -> int:
        return sum(cached.size_bytes for cached in self._cached.values())

    # Filling and emptying

    def prepare(self, frozen: Mapping[str, Frozen], ids: Tensor, uses: float) -> dict[str, int]:
        """Cache the functions' outputs for `ids`, where that saves work and fits in `--cache-mb`.

        `uses` is how many images the phase will train on, over all epochs. Return how many images
        each function processed.
        """
        ids = ids.unique()
        return {name: self._fill(name, function, ids, uses) for name, function in frozen.items()}

    def prepare_inputs(self, ids: Tensor) -> None:
        """Cache the early stages' outputs for `ids`, if they fit in `--cache-mb`."""
        if self._early_stages and len(ids) > 0:
            passes = self._fill(EARLY_STAGES, self._early_stages, ids.unique(), uses=math.inf)
            self.early_passes += passes

    def end_phase(self) -> None:
        """Drop the outputs of functions that last for one phase."""
        self._cached = {
            name: cached
            for name, cached in self._cached.items()
            if cached.lifetime != Lifetime.PHASE
        }

    def end_task(self, exemplar_ids: Tensor) -> None:
        """Drop all but the exemplars' outputs of functions that last until a joint update.

        No other image of this task is trained on again before then.
        """
        self._cached = {
            name: cached.only(exemplar_ids)
            for name, cached in self._cached.items()
            if cached.lifetime == Lifetime.UNTIL_JOINT_UPDATE
        }

    # Reading

    def inputs(self, ids: Tensor, is_flipped: bool = False) -> Tensor:
        """Return the networks' inputs for the images `ids`, without random augmentation."""
        if EARLY_STAGES in self._cached:
            return self._cached_inputs(ids, torch.full_like(ids, is_flipped))
        return self._run_early_stages(self._images(ids, is_flipped))

    def augmented(self, ids: Tensor) -> tuple[Tensor, Tensor]:
        """Return the inputs for a random view of each image, and a mask of the flipped ones."""
        if EARLY_STAGES in self._cached:
            flipped = draw_flips(len(ids), self._training.augment)
            return self._cached_inputs(ids, flipped), flipped
        images, flipped = augmented(ids, self._loader, self._training.augment)
        return self._run_early_stages(images), flipped

    def pooled(self, backbone: nn.Module, ids: Tensor) -> Tensor:
        """Return the pooled features of the images `ids`, with `backbone` in eval mode."""
        if not self._early_stages:
            return self._loader.pooled(backbone, ids)
        backbone.eval()
        with torch.no_grad(), self._autocast():
            batches = ids.split(self._loader.plain_batch_size)
            return torch.cat([backbone(self.inputs(batch)).pooled.float() for batch in batches])

    def look_up(
        self, names: Iterable[str], ids: Tensor, flipped: Tensor
    ) -> dict[str, list[Tensor]]:
        """Return the batch's cached outputs by name, leaving out functions that are not cached."""
        found = {}
        for name in names:
            if name not in self._cached:
                continue
            cached = self._cached[name]
            # Stacked, so that they take one copy to the device.
            indices = torch.stack([torch.searchsorted(cached.ids, ids), flipped.long()])
            rows, views = to_device(indices, self._loader.device)
            found[name] = [output[rows, views] for output in cached.outputs]
        return found

    def computed(self, function: Frozen, ids: Tensor) -> Iterator[tuple[Tensor, int, list[Tensor]]]:
        """Yield a batch's ids, a view's number and the function's outputs, without caching them."""
        function.module.eval()
        inputs_of = self._images if function is self._early_stages else self.inputs
        for batch_ids in ids.split(self.fill_size):
            padded_ids = batch_ids[torch.arange(self.fill_size) % len(batch_ids)]
            for view in range(int(view_count(self._training))):
                with self._autocast():
                    outputs = function(inputs_of(padded_ids, is_flipped=view == 1))
                yield batch_ids, view, [output[: len(batch_ids)] for output in outputs]

    def _fill(self, name: str, function: Frozen, ids: Tensor, uses: float) -> int:
        """Cache the function's outputs for all of `ids` or for none. Return the passes spent."""
        earlier = self._cached.pop(name, None)
        if earlier and earlier.module is not function.module:
            earlier = None  # the name now stands for another function

        missing_ids = ids
        all_ids = ids
        if earlier:
            missing_ids = ids[~torch.isin(ids, earlier.ids)]
            if len(missing_ids) == 0:
                self._cached[name] = earlier
                return 0
            all_ids = torch.cat([earlier.ids, missing_ids]).sort().values
        if not is_worth_filling(self._training, len(missing_ids), uses):
            return 0

        passes = 0
        outputs: list[Tensor] = []
        for batch_ids, view, batch_outputs in self.computed(function, missing_ids):
            passes += self.fill_size
            if not outputs:  # the first batch shows how large the outputs are
                if not self._has_room_for(len(all_ids), batch_outputs):
                    return passes
                outputs = self._allocate(len(all_ids), batch_outputs)
            rows = torch.searchsorted(all_ids, batch_ids)
            for output, batch_output in zip(outputs, batch_outputs, strict=True):
                output[rows, view] = batch_output

        if earlier:
            rows = torch.searchsorted(all_ids, earlier.ids)
            for output, earlier_output in zip(outputs, earlier.outputs, strict=True):
                output[rows] = earlier_output
        self._cached[name] = _CachedOutputs(function.module, function.lifetime, all_ids, outputs)
        return passes

    def _has_room_for(self, images: int, batch_outputs: list[Tensor]) -> bool:
        bytes_per_view = sum(output[0].nbytes for output in batch_outputs)
        needed_bytes = images * view_count(self._training) * bytes_per_view
        return self.size_bytes + needed_bytes <= self._training.engine.cache_bytes

    def _allocate(self, images: int, batch_outputs: list[Tensor]) -> list[Tensor]:
        views = int(view_count(self._training))
        return [output.new_empty(images, views, *output.shape[1:]) for output in batch_outputs]

    def _images(self, ids: Tensor, is_flipped: bool = False) -> Tensor:
        images = self._loader.images(ids)
        return images.flip(3) if is_flipped else images

    def _cached_inputs(self, ids: Tensor, flipped: Tensor) -> Tensor:
        (inputs,) = self.look_up([EARLY_STAGES], ids, flipped)[EARLY_STAGES]
        return inputs.contiguous(memory_format=self._training.engine.memory_format)

    def _run_early_stages(self, images: Tensor) -> Tensor:
        if not self._early_stages:
            return images
        self.early_passes += len(images)
        with self._autocast():
            (inputs,) = self._early_stages(images)
        return inputs

    def _autocast(self) -> torch.autocast:
        return self._training.engine.autocast(self._loader.device)
