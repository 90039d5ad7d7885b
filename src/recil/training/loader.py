"""Loads images from the store of decoded pixels onto the device."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from recil.data.image_set import ImageSet
from recil.host import in_parallel
from recil.models.normalise import Normalise

_PIXELS_PER_PLAIN_BATCH = 256 * 32 * 32


def send(tensor: Tensor, device: torch.device) -> Tensor:
    """Copy `tensor` to `device` without waiting.

    It is pinned first, since a copy from unpinned memory waits for all work queued on the GPU.
    """
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor


@contextmanager
def _on_one_thread() -> Iterator[int]:
    """Yield torch's number of threads, and keep it from using them: idle ones would spin."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield threads
    finally:
        torch.set_num_threads(threads)


class ImageLoader:
    """Loads normalised images and their labels by id, without augmentation."""

    def __init__(self, image_set: ImageSet, normalise: Normalise, device: torch.device) -> None:
        self.image_set = image_set
        self.device = device
        self._normalise = normalise.to(device)
        self.size_px = image_set.store.shape[1]
        self.plain_batch_size = max(16, _PIXELS_PER_PLAIN_BATCH // self.size_px**2)
        self._shares_cores = False

    def ids_of(self, labels: range) -> Tensor:
        return torch.from_numpy(self.image_set.ids_of(labels))

    def present_ids_of(self, labels: range) -> Tensor:
        """Return the ids of those images of `labels` whose photos are not gone."""
        ids = self.ids_of(labels)
        return ids[self.image_set.rows[ids.numpy()] < len(self.image_set.store)]

    def pixels(self, ids: Tensor) -> Tensor:
        return torch.from_numpy(self.image_set.pixels(ids.numpy()))

    def images(self, ids: Tensor) -> Tensor:
        return self.normalised(self.pixels(ids))

    def normalised(self, pixels: Tensor) -> Tensor:
        return self._normalise(send(pixels, self.device))

    def labels(self, ids: Tensor) -> Tensor:
        return send(torch.from_numpy(self.image_set.labels[ids.numpy()]), self.device)

    @contextmanager
    def sharing_cores(self) -> Iterator[None]:
        """Let `apply` give each core batches of its own, for a function that uses only one."""
        self._shares_cores = True
        try:
            yield
        finally:
            self._shares_cores = False

    def apply(self, function: Callable[[Tensor], Sequence[Tensor]], ids: Tensor) -> list[Tensor]:
        """Apply `function` to the images `ids`, a batch at a time, and concatenate each result."""

        @torch.no_grad()
        def of_batch(batch: Tensor) -> list[Tensor]:
            # Cloned, since a transformer's class token is a view that keeps all tokens in memory.
            return [result.clone() for result in function(self.images(batch))]

        if self._shares_cores:
            with _on_one_thread() as workers:  # small batches keep all busy up to the end
                results = list(
                    in_parallel(of_batch, ids.split(self.plain_batch_size // 4), workers)
                )
        else:
            results = list(map(of_batch, ids.split(self.plain_batch_size)))
        return [torch.cat(column) for column in zip(*results, strict=True)]

    def pooled(self, backbone: nn.Module, ids: Tensor) -> Tensor:
        """Return the pooled features of the images `ids`, with `backbone` in eval mode."""
        backbone.eval()
        return self.apply(lambda images: [backbone(images).pooled], ids)[0]
