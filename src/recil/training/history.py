"""Records a phase's loss terms and training accuracy, epoch by epoch."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from torch import Tensor, nn

from recil.learning.plan import Loss

UNNAMED_TERM = "total"  # the name of a loss that is a single tensor


class StepMetrics(NamedTuple):
    """A batch's mean losses and accuracy. They stay on the device, so no step waits for a copy."""

    losses: dict[str, Tensor]
    accuracy: Tensor | None  # in percent; None if the loss computed no logits


class Epoch(NamedTuple):
    """The means of `StepMetrics` over one epoch's images."""

    losses: dict[str, float]
    accuracy: float | None


class History:
    """Averages the steps' losses and accuracy over each epoch's images."""

    def __init__(self) -> None:
        self.epochs: list[Epoch] = []
        self._start_epoch()

    def add_step(self, metrics: StepMetrics, images: int) -> None:
        self._images += images
        for name, term in metrics.losses.items():
            self._loss_sums[name] += images * term
        if metrics.accuracy is not None:
            self._scored_images += images
            self._accuracy_sum += images * metrics.accuracy

    def end_epoch(self) -> float:
        """Record the epoch, and return its total loss."""
        losses = {name: float(value) / self._images for name, value in self._loss_sums.items()}
        accuracy = None
        if self._scored_images:
            accuracy = float(self._accuracy_sum) / self._scored_images
        self.epochs.append(Epoch(losses, accuracy))
        self._start_epoch()
        return sum(losses.values())

    def _start_epoch(self) -> None:
        self._images = 0
        self._scored_images = 0
        self._loss_sums: dict[str, Tensor | float] = defaultdict(float)
        self._accuracy_sum: Tensor | float = 0


@contextmanager
def collecting_outputs(head: nn.Module | None) -> Iterator[list[object]]:
    """Collect the head's outputs by a hook, so that a loss need not return its logits."""
    outputs: list[object] = []
    if head is None:
        yield outputs
        return
    with head.register_forward_hook(lambda _module, _inputs, output: outputs.append(output)):
        yield outputs


def step_metrics(loss: Loss, head_outputs: Sequence[object], labels: Tensor) -> StepMetrics:
    """Return the loss's terms, and the accuracy of the first head output that fits the batch."""
    terms = {UNNAMED_TERM: loss} if isinstance(loss, Tensor) else loss
    losses = {name: term.detach().float() for name, term in terms.items()}
    for logits in head_outputs:
        if isinstance(logits, Tensor) and logits.shape[:-1] == labels.shape:
            is_correct = logits.argmax(1) == labels
            return StepMetrics(losses, accuracy=100 * is_correct.float().mean())
    return StepMetrics(losses, accuracy=None)
