"""Loads images from the store of decoded pixels onto the device."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from recil.data.image_set import ImageSet
from recil.models.normalise import Normalise
from recil.support.parallel import in_parallel

_PIXELS_PER_PLAIN_BATCH = 256 * 32 * 32


def send(tensor: Tensor, device: torch.device) -> Tensor:
    """Copy `tensor` to `device` without waiting.

    It is pinned first, since a copy from unpinned memory waits for all work queued on the GPU.
    """
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor


class ImageLoader:
    """Loads normalised images and their labels by id, without augmentation."""

    def __init__(self, image_set: ImageSet, normalise: Normalise, device: torch.device) -> None:
        self.image_set = image_set
        self.device = device
        self._normalise = normalise.to(device)
        self.size_px = image_set.store.shape[1]
        self.plain_batch_size = max(16, _PIXELS_PER_PLAIN_BATCH // self.size_px**2)
        self._workers = 1

    def ids_of(self, labels: range) -> Tensor:
        return torch.from_numpy(self.image_set.ids_of(labels))

    def present_ids_of(self, labels: range) -> Tensor:
        """Return the ids of those images of `labels` whose photos are not gone."""
        ids = self.ids_of(labels)
        return ids[self.image_set.rows[ids.numpy()] < len(self.image_set.store)]

    def pixels(self, ids: Tensor) -> Tensor:
        return torch.from_numpy(self.image_set.pixels(ids.numpy()))

    def images(self, ids: Tensor) -> Tensor:
        return self._normalise(send(self.pixels(ids), self.device))

    def labels(self, ids: Tensor) -> Tensor:
        return send(torch.from_numpy(self.image_set.labels[ids.numpy()]), self.device)

    @contextmanager
    def sharing_cores(self) -> Iterator[None]:
        """Let `apply` give each core batches of its own, for a function that uses only one."""
        self._workers = torch.get_num_threads()
        torch.set_num_threads(1)  # its idle threads would spin on the workers' cores
        try:
            yield
        finally:
            torch.set_num_threads(self._workers)
            self._workers = 1

    def apply(self, function: Callable[[Tensor], Sequence[Tensor]], ids: Tensor) -> list[Tensor]:
        """Apply `function` to the images `ids`, a batch at a time, and concatenate each result."""

        @torch.no_grad()
        def of_batch(batch: Tensor) -> list[Tensor]:
            # Cloned, since a transformer's class token is a view that keeps all tokens in memory.
            return [result.clone() for result in function(self.images(batch))]

        # Small batches keep all workers busy up to the end.
        batches = ids.split(self.plain_batch_size // (1 if self._workers == 1 else 4))
        results = in_parallel(of_batch, batches, self._workers)
        return [torch.cat(column) for column in zip(*results, strict=True)]

    def pooled(self, backbone: nn.Module, ids: Tensor) -> Tensor:
        """Return the pooled features of the images `ids`, with `backbone` in eval mode."""
        backbone.eval()
        return self.apply(lambda images: [backbone(images).pooled], ids)[0]
