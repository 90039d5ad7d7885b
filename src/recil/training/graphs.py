"""Replays a training step's kernels as one CUDA graph.

At a batch size of 16, a GPU would otherwise spend most of its time waiting for kernel launches.
"""

from collections.abc import Callable, Sequence
from functools import cache

import torch
from torch import Tensor, nn

from recil.learning.plan import Batch
from recil.logs import log
from recil.training.history import StepFigures

# Capturing a graph costs as much as a few dozen steps, so shorter phases go without.
LEAST_STEPS = 100
# Ordinary steps before the capture, in which cuDNN and the memory allocator settle.
WARM_UP_STEPS = 3

# Accumulates a batch's gradients on the parameters, and returns its losses and accuracy.
Backward = Callable[[Batch], StepFigures]


class Eager:
    """Computes a batch's gradients without a graph, and returns its losses and accuracy."""

    def __init__(self, backward: Backward, parameters: Sequence[nn.Parameter]) -> None:
        self._backward, self._parameters = backward, parameters

    def __call__(self, batch: Batch) -> StepFigures:
        self._drop_gradients()
        return self._backward(batch)

    def _drop_gradients(self) -> None:
        for parameter in self._parameters:
            parameter.grad = None


class Graphed(Eager):
    """Computes a batch's gradients by replaying a CUDA graph.

    A graph works on fixed tensors, so each batch is copied into them, and the gradient tensors must
    not be replaced.
    """

    def __init__(
        self, backward: Backward, parameters: Sequence[nn.Parameter], batch_size: int
    ) -> None:
        super().__init__(backward, parameters)
        self._batch_size = batch_size
        self._full_batches = 0
        self._replay: Callable[[], StepFigures] | None = None
        self._inputs: list[Tensor] = []

    def __call__(self, batch: Batch) -> StepFigures:
        if len(batch.labels) == self._batch_size:
            self._full_batches += 1
            if self._full_batches <= WARM_UP_STEPS:
                return _on_a_side_stream(lambda: Eager.__call__(self, batch), batch.labels.device)
            if self._full_batches == WARM_UP_STEPS + 1 and _has_room_for_two(batch.labels.device):
                self._capture(batch)
            if self._replay:
                for fixed, tensor in zip(self._inputs, _tensors(batch), strict=True):
                    fixed.copy_(tensor)
                return self._replay()
        if not self._replay:
            return super().__call__(batch)
        for parameter in self._parameters:  # an epoch's last, shorter batch
            if parameter.grad is not None:
                parameter.grad.zero_()
        return self._backward(batch)

    def _capture(self, batch: Batch) -> None:
        frozen = {name: [one.clone() for one in outputs] for name, outputs in batch.frozen.items()}
        fixed = Batch(batch.images.clone(), batch.labels.clone(), frozen)
        self._inputs = _tensors(fixed)
        self._drop_gradients()  # so that a replay overwrites them, instead of adding to them
        try:
            self._replay = _captured(lambda: self._backward(fixed), batch.labels.device)
        except RuntimeError as error:
            log.warning(f"training goes on without a CUDA graph: {error}")


def _has_room_for_two(device: torch.device) -> bool:
    """Return whether a second step would fit, as a short batch must beside the graph's memory.

    A step too large for that keeps the GPU busy, and would gain nothing from a graph.
    """
    if device.type != "cuda":
        return True
    free_bytes, _ = torch.cuda.mem_get_info(device)
    unused_bytes = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return free_bytes >= unused_bytes  # what the warm-up has freed is one step's memory


def _tensors(batch: Batch) -> list[Tensor]:
    return [batch.images, batch.labels, *(one for ones in batch.frozen.values() for one in ones)]


@cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    """Return the device's one side stream. More would waste memory, as each keeps what it frees."""
    return torch.cuda.Stream(device)


def _on_a_side_stream(work: Callable[[], StepFigures], device: torch.device) -> StepFigures:
    main, side = torch.cuda.current_stream(device), _side_stream(device)
    side.wait_stream(main)
    with torch.cuda.stream(side):
        result = work()
    main.wait_stream(side)
    return result


def _captured(work: Callable[[], StepFigures], device: torch.device) -> Callable[[], StepFigures]:
    """Capture `work`'s kernels without running them, and return a function that runs them."""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.device(device), torch.cuda.graph(graph, stream=_side_stream(device)):
        result = work()

    def replay() -> StepFigures:
        graph.replay()
        return result

    return replay
