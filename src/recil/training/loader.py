"""Loads images from the store of decoded pixels onto the device."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor, nn

from recil.data.image_set import ImageSet
from recil.host import in_parallel
from recil.models.normalise import Normalise

_PIXELS_PER_PLAIN_BATCH = 256 * 32 * 32
_LEAST_PLAIN_BATCH_SIZE = 16


class ImageLoader:
    """Loads normalised images and their labels by id, without augmentation.

    Attributes:
        plain_batch_size: The batch size of forward passes that do not train.
    """

    def __init__(self, image_set: ImageSet, normalise: Normalise, device: torch.device) -> None:
        self.image_set = image_set
        self.device = device
        self.size_px = image_set.store.shape[1]
        self.plain_batch_size = max(
            _LEAST_PLAIN_BATCH_SIZE, _PIXELS_PER_PLAIN_BATCH // self.size_px**2
        )
        self._normalise = normalise.to(device)
        self._shares_cores = False

    def ids_of(self, labels: range) -> Tensor:
        """Return the ids of all images of the classes `labels`."""
        return torch.from_numpy(self.image_set.ids_of(labels))

    def present_ids_of(self, labels: range) -> Tensor:
        """Return the ids of those images of `labels` whose pixels are still in the store."""
        ids = self.ids_of(labels)
        is_present = self.image_set.rows[ids.numpy()] < len(self.image_set.store)
        return ids[is_present]

    def pixels(self, ids: Tensor) -> Tensor:
        """Return uint8 pixels on the CPU, batch × height × width × RGB."""
        return torch.from_numpy(self.image_set.pixels(ids.numpy()))

    def images(self, ids: Tensor) -> Tensor:
        """Return normalised images on the device, batch × 3 × height × width."""
        return self.normalised(self.pixels(ids))

    def normalised(self, pixels: Tensor) -> Tensor:
        return self._normalise(to_device(pixels, self.device))

    def labels(self, ids: Tensor) -> Tensor:
        labels = torch.from_numpy(self.image_set.labels[ids.numpy()])
        return to_device(labels, self.device)

    def pooled(self, backbone: nn.Module, ids: Tensor) -> Tensor:
        """Return the pooled features of the images `ids`, with `backbone` in eval mode."""
        backbone.eval()
        (pooled,) = self.apply(lambda images: [backbone(images).pooled], ids)
        return pooled

    def apply(self, function: Callable[[Tensor], Sequence[Tensor]], ids: Tensor) -> list[Tensor]:
        """Apply `function` to the images `ids`, a batch at a time, and concatenate each output."""

        @torch.no_grad()
        def run_batch(batch_ids: Tensor) -> list[Tensor]:
            # Cloned, since a transformer's class token is a view that keeps all tokens in memory.
            return [output.clone() for output in function(self.images(batch_ids))]

        if self._shares_cores:
            batches = ids.split(self.plain_batch_size // 4)  # small ones keep all cores busy
            with _single_threaded_torch() as cores:
                outputs_by_batch = list(in_parallel(run_batch, batches, cores))
        else:
            outputs_by_batch = [run_batch(batch) for batch in ids.split(self.plain_batch_size)]
        return [torch.cat(parts) for parts in zip(*outputs_by_batch, strict=True)]

    @contextmanager
    def sharing_cores(self) -> Iterator[None]:
        """Let `apply` run one batch on each core, for a function that is single-threaded."""
        self._shares_cores = True
        try:
            yield
        finally:
            self._shares_cores = False


def to_device(tensor: Tensor, device: torch.device) -> Tensor:
    """Copy `tensor` from the CPU to `device` without waiting.

    It is pinned first, since a copy from unpinned memory waits for all work queued on the GPU.
    """
    if device.type != "cuda":
        return tensor
    pinned = torch.empty(tensor.shape, dtype=tensor.dtype, pin_memory=True)
    # NumPy copies in this thread. torch would wake all of its own, which then spin and use energy.
    np.copyto(pinned.numpy(), tensor.numpy())
    return pinned.to(device, non_blocking=True)


@contextmanager
def _single_threaded_torch() -> Iterator[int]:
    """Yield torch's number of threads, and keep it from using them: idle ones would spin."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield threads
    finally:
        torch.set_num_threads(threads)
