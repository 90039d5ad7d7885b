"""Replays a training step's kernels as one CUDA graph.

At a batch size of 16, a GPU would otherwise spend most of its time waiting for kernel launches.
"""

from collections.abc import Callable, Sequence
from functools import cache

import torch
from torch import Tensor, nn

from recil.config.values import GraphUse
from recil.learning.plan import Batch
from recil.logs import log
from recil.training.engine import TrainingSetup
from recil.training.history import StepMetrics

# Capturing a graph costs as much as a few dozen steps, so shorter phases go without.
LEAST_STEPS = 100
# Ordinary steps before the capture, in which cuDNN and the memory allocator settle.
WARM_UP_STEPS = 3

# Accumulates a batch's gradients on the parameters, and returns its losses and accuracy.
Backward = Callable[[Batch], StepMetrics]


class EagerBackward:
    """Computes a batch's gradients without a graph, and returns its losses and accuracy.

    Attributes:
        graph_use: What has become of the CUDA graph, if the run has asked for one.
    """

    def __init__(
        self,
        backward: Backward,
        parameters: Sequence[nn.Parameter],
        graph_use: GraphUse | None = None,
    ) -> None:
        self.graph_use = graph_use
        self._backward = backward
        self._parameters = parameters

    def __call__(self, batch: Batch) -> StepMetrics:
        return self._run_eagerly(batch)

    def _run_eagerly(self, batch: Batch) -> StepMetrics:
        self._drop_gradients()
        return self._backward(batch)

    def _drop_gradients(self) -> None:
        for parameter in self._parameters:
            parameter.grad = None


class GraphedBackward(EagerBackward):
    """Computes a full batch's gradients by replaying a CUDA graph, after a few warm-up steps.

    A graph works on static tensors, so each batch is copied into them, and the gradient tensors
    must not be replaced. If the graph does not fit or cannot be captured, all steps run eagerly.
    """

    def __init__(
        self, backward: Backward, parameters: Sequence[nn.Parameter], batch_size: int
    ) -> None:
        super().__init__(backward, parameters, graph_use="too short")
        self._batch_size = batch_size
        self._full_batches = 0
        self._replay: Callable[[], StepMetrics] | None = None
        self._static_inputs: list[Tensor] = []

    def __call__(self, batch: Batch) -> StepMetrics:
        if len(batch.labels) != self._batch_size:  # an epoch's last batch
            return self._run_without_graph(batch)

        device = batch.labels.device
        self._full_batches += 1
        if self._full_batches <= WARM_UP_STEPS:
            return _on_a_side_stream(lambda: self._run_eagerly(batch), device)
        if self._full_batches == WARM_UP_STEPS + 1:
            self._capture(batch)
        if self._replay is None:
            return self._run_eagerly(batch)

        for static_input, tensor in zip(self._static_inputs, _tensors(batch), strict=True):
            static_input.copy_(tensor)
        return self._replay()

    def _run_without_graph(self, batch: Batch) -> StepMetrics:
        if self._replay is None:
            return self._run_eagerly(batch)
        for parameter in self._parameters:  # keep the gradient tensors that the graph writes to
            if parameter.grad is not None:
                parameter.grad.zero_()
        return self._backward(batch)

    def _capture(self, batch: Batch) -> None:
        if not _has_room_for_two_steps(batch.labels.device):
            self.graph_use = "no memory"
            return

        frozen = {}
        for name, outputs in batch.frozen.items():
            frozen[name] = [output.clone() for output in outputs]
        static_batch = Batch(batch.images.clone(), batch.labels.clone(), frozen, batch.ids.clone())
        self._static_inputs = _tensors(static_batch)

        self._drop_gradients()  # so that a replay overwrites them, instead of adding to them
        try:
            self._replay = _captured(lambda: self._backward(static_batch), batch.labels.device)
            self.graph_use = "replayed"
        except RuntimeError as error:
            self.graph_use = "failed"
            log.warning(f"training goes on without a CUDA graph: {error}")


def backward_for(
    backward: Backward,
    parameters: Sequence[nn.Parameter],
    training: TrainingSetup,
    full_batches: float,
) -> EagerBackward:
    """Return the way to compute the gradients of a phase with so many steps of a whole batch."""
    if not training.engine.with_graphs:
        return EagerBackward(backward, parameters)
    if not training.engine.has_known_code:
        return EagerBackward(backward, parameters, graph_use="unknown code")
    if full_batches < LEAST_STEPS:
        return EagerBackward(backward, parameters, graph_use="too short")
    return GraphedBackward(backward, parameters, training.batch_size)


def _has_room_for_two_steps(device: torch.device) -> bool:
    """Return whether a second step would fit, as a short batch must beside the graph's memory.

    A step too large for that keeps the GPU busy, and would gain nothing from a graph.
    """
    if device.type != "cuda":
        return True
    free_bytes, _ = torch.cuda.mem_get_info(device)
    unused_bytes = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return free_bytes >= unused_bytes  # what the warm-up has freed is one step's memory


def _tensors(batch: Batch) -> list[Tensor]:
    tensors = [batch.images, batch.labels, batch.ids]
    for outputs in batch.frozen.values():
        tensors.extend(outputs)
    return tensors


@cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    """Return the device's one side stream. More would waste memory, as each keeps what it frees."""
    return torch.cuda.Stream(device)


def _on_a_side_stream(work: Callable[[], StepMetrics], device: torch.device) -> StepMetrics:
    """Run `work` on the stream that the capture will use, as torch requires of a warm-up."""
    main_stream = torch.cuda.current_stream(device)
    side_stream = _side_stream(device)
    side_stream.wait_stream(main_stream)
    with torch.cuda.stream(side_stream):
        result = work()
    main_stream.wait_stream(side_stream)
    return result


def _captured(work: Callable[[], StepMetrics], device: torch.device) -> Callable[[], StepMetrics]:
    """Capture `work`'s kernels without running them, and return a function that runs them."""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.device(device), torch.cuda.graph(graph, stream=_side_stream(device)):
        result = work()

    def replay() -> StepMetrics:
        graph.replay()
        return result

    return replay
