"""Records a phase's loss terms and training accuracy, epoch by epoch."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from torch import Tensor, nn

from recil.learning.plan import Loss

UNNAMED_TERM = "total"


class StepFigures(NamedTuple):
    """A batch's mean losses and accuracy. They stay on the device, so no step waits for a copy."""

    losses: dict[str, Tensor]
    accuracy: Tensor | None  # in percent; None if the loss computed no logits


class Epoch(NamedTuple):
    losses: dict[str, float]
    accuracy: float | None


@contextmanager
def watching_logits(head: nn.Module | None) -> Iterator[list[object]]:
    """Collect the head's outputs by a hook, so that a loss need not return its logits."""
    outputs: list[object] = []
    with ExitStack() as hooks:
        if head is not None:
            hooks.enter_context(head.register_forward_hook(lambda *call: outputs.append(call[-1])))
        yield outputs


def step_figures(loss: Loss, head_outputs: Sequence[object], labels: Tensor) -> StepFigures:
    terms = {UNNAMED_TERM: loss} if isinstance(loss, Tensor) else loss
    losses = {name: term.detach().float() for name, term in terms.items()}
    for logits in head_outputs:
        if isinstance(logits, Tensor) and logits.shape[:-1] == labels.shape:
            return StepFigures(losses, 100 * (logits.argmax(1) == labels).float().mean())
    return StepFigures(losses, None)


class History:
    """Averages the steps' losses and accuracy over each epoch's images."""

    def __init__(self) -> None:
        self.epochs: list[Epoch] = []
        self._start_epoch()

    def add_step(self, figures: StepFigures, images: int) -> None:
        self._images += images
        for name, term in figures.losses.items():
            self._loss_sums[name] += images * term
        if figures.accuracy is not None:
            self._scored_images += images
            self._accuracy_sum += images * figures.accuracy

    def end_epoch(self) -> float:
        """Record the epoch, and return its total loss."""
        losses = {name: float(value) / self._images for name, value in self._loss_sums.items()}
        scored = self._scored_images
        self.epochs.append(Epoch(losses, float(self._accuracy_sum) / scored if scored else None))
        self._start_epoch()
        return sum(losses.values())

    def _start_epoch(self) -> None:
        self._images = self._scored_images = 0
        self._loss_sums: dict[str, Tensor | float] = defaultdict(float)
        self._accuracy_sum: Tensor | float = 0
