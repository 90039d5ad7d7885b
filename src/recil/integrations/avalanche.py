"""Tracks an Avalanche strategy:

strategy = Replay(model=model, optimizer=optimizer, plugins=[RecilPlugin("replay")])
"""

from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple, Unpack

from avalanche.core import SupervisedPlugin
from avalanche.models import MultiTaskModule

import recil
from recil import metric
from recil.options import TrackOptions

# A class is a head and a label. Only a model with a head for each task has heads other than 0.
_Class = tuple[int, int]


class _Scores(NamedTuple):
    """The answers on one experience, counted by the true class."""

    right: Counter[_Class]
    images: Counter[_Class]


class RecilPlugin(SupervisedPlugin):  # type: ignore[misc]
    """Meters each training experience as a task, and logs the model and the accuracies.

    The accuracies come from the strategy's own evaluation after a task, on the classes learned so
    far. The run ends with `close`, or else as Python exits.

    Args:
        method: The method's name in reports and in MLflow.
        **options: Those of `recil.track`.

    Attributes:
        tracker: What `recil.track` has returned. Its `log` adds figures of your own to a task.
    """

    def __init__(self, method: str, **options: Unpack[TrackOptions]) -> None:
        super().__init__()
        self.supports_distributed = True
        self.tracker = recil.track(method, **options)
        self._classes_by_task: list[set[_Class]] = []  # each task's new ones
        self._is_open = False
        self._experiences_left = 0  # of the open task. An online stream cuts it into many
        self._example: tuple[Any, ...] | None = None
        self._scores: dict[int, _Scores] = {}  # of the stream that was evaluated last
        self._stream_name = ""

    def close(self) -> None:
        """End the run, and publish it."""
        self.tracker.close()

    def __reduce__(self) -> tuple[Callable[[], SupervisedPlugin], tuple[()]]:
        """Put a plug-in that does nothing into a checkpoint or a copy of the strategy."""
        return SupervisedPlugin, ()

    # Training. Other plug-ins work after this one at an experience's end, as EWC's does. So the
    # window stays open until the strategy does something else.

    def before_train_dataset_adaptation(self, strategy: Any, **_: Any) -> None:
        self._end_trained_task(strategy)
        if self._is_open:
            return
        self._experiences_left = getattr(strategy.experience, "sub_stream_length", None) or 1
        experience = getattr(strategy.experience, "origin_experience", strategy.experience)
        head = experience.task_label if _has_heads(strategy) else 0
        classes = {(head, int(label)) for label in experience.classes_in_this_experience}
        self._classes_by_task.append(classes.difference(*self._classes_by_task))

        self._scores = {}
        self._is_open = True
        prefix = f"{head}/" if _has_heads(strategy) else ""
        self.tracker.start_task([f"{prefix}{label}" for _, label in sorted(classes)])

    def before_training_iteration(self, strategy: Any, **_: Any) -> None:
        if self._example is None:
            self._example = (strategy.mb_x[:1].cpu(),)
            if _has_heads(strategy):
                self._example += (strategy.mb_task_id[:1].cpu(),)

    def after_training_exp(self, strategy: Any, **_: Any) -> None:
        self._experiences_left -= 1

    def after_training(self, strategy: Any, **_: Any) -> None:
        self._end_trained_task(strategy)

    def _end_trained_task(self, strategy: Any) -> None:
        if self._is_open and self._experiences_left <= 0:
            self.tracker.end_task()
            self._is_open = False
            self.tracker.log(model=strategy.model, example=self._example)

    # Evaluation

    def before_eval(self, strategy: Any, **_: Any) -> None:
        self._end_trained_task(strategy)

    def before_eval_exp(self, strategy: Any, **_: Any) -> None:
        if not self._counts_answers(strategy):
            return
        stream_name = strategy.experience.origin_stream.name
        if stream_name != self._stream_name:
            self._stream_name = stream_name
            self._scores = {}
        self._scores[strategy.experience.current_experience] = _Scores(Counter(), Counter())

    def after_eval_iteration(self, strategy: Any, **_: Any) -> None:
        if not self._counts_answers(strategy):
            return
        labels = strategy.mb_y.tolist()
        heads = strategy.mb_task_id.tolist() if _has_heads(strategy) else [0] * len(labels)
        answers = strategy.mb_output.argmax(1).tolist()
        scores = self._scores[strategy.experience.current_experience]
        for head, label, answer in zip(heads, labels, answers, strict=True):
            scores.images[head, label] += 1
            scores.right[head, label] += answer == label

    def after_eval(self, strategy: Any, **_: Any) -> None:
        if self._is_open or not self._scores:
            return
        by_task = [self._accuracy_on(classes) for classes in self._classes_by_task]
        tasks = zip(self._classes_by_task, by_task, strict=True)
        if any(classes and accuracy is None for classes, accuracy in tasks):
            return  # some tasks are still to be evaluated

        known = set[_Class]().union(*self._classes_by_task)
        old_accuracy: dict[str, Any] = {
            metric.ACCURACY_OLD: self._accuracy_on(known - self._classes_by_task[-1])
        }
        self.tracker.log(
            accuracy=self._accuracy_on(known),
            accuracy_by_task=by_task,
            images=self._image_count(known),
            **old_accuracy,
        )

    def _counts_answers(self, strategy: Any) -> bool:
        """Return False before a task has ended, and for the training images."""
        is_after_task = bool(self._classes_by_task) and not self._is_open
        return is_after_task and strategy.experience.origin_stream.name != "train"

    def _image_count(self, classes: set[_Class]) -> int:
        return sum(scores.images[key] for scores in self._scores.values() for key in classes)

    def _accuracy_on(self, classes: set[_Class]) -> float | None:
        right = sum(scores.right[key] for scores in self._scores.values() for key in classes)
        image_count = self._image_count(classes)
        return 100 * right / image_count if image_count else None


def _has_heads(strategy: Any) -> bool:
    return isinstance(strategy.model, MultiTaskModule)
