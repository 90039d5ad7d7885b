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


class _Scores(NamedTuple):
    """The answers on one experience, counted by the true label."""

    right: Counter[int]
    images: Counter[int]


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

    supports_distributed = True

    def __init__(self, method: str, **options: Unpack[TrackOptions]) -> None:
        super().__init__()
        self.tracker = recil.track(method, **options)
        self._labels_by_task: list[set[int]] = []  # each task's new ones
        self._is_open = False
        self._has_trained = False  # in the open task
        self._example: tuple[Any, ...] | None = None
        self._scores: dict[int, _Scores] = {}  # of the last evaluated stream, by experience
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
        if self._is_open:  # as in an online stream, whose experiences are parts of one
            return
        experience = strategy.experience
        whole_experience = getattr(experience, "origin_experience", None) or experience
        labels = {int(label) for label in whole_experience.classes_in_this_experience}
        self._labels_by_task.append(labels.difference(*self._labels_by_task))
        self._scores = {}
        self._is_open = True
        self.tracker.start_task(sorted(labels))

    def before_training_iteration(self, strategy: Any, **_: Any) -> None:
        if self._example is None:
            self._example = (strategy.mb_x[:1].cpu(),)
            if isinstance(strategy.model, MultiTaskModule):
                self._example += (strategy.mb_task_id[:1].cpu(),)

    def after_training_exp(self, strategy: Any, **_: Any) -> None:
        self._has_trained = getattr(strategy.experience, "is_last_subexp", True)

    def after_training(self, strategy: Any, **_: Any) -> None:
        self._end_trained_task(strategy)

    def _end_trained_task(self, strategy: Any) -> None:
        if self._is_open and self._has_trained:
            self.tracker.end_task()
            self._is_open = False
            self._has_trained = False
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
        if self._counts_answers(strategy):
            scores = self._scores[strategy.experience.current_experience]
            labels = strategy.mb_y
            scores.images.update(labels.tolist())
            scores.right.update(labels[strategy.mb_output.argmax(1) == labels].tolist())

    def after_eval(self, strategy: Any, **_: Any) -> None:
        if self._is_open or not self._scores:
            return
        images = sum((scores.images for scores in self._scores.values()), Counter[int]())
        right = sum((scores.right for scores in self._scores.values()), Counter[int]())

        def accuracy_on(labels: set[int]) -> float | None:
            image_count = sum(images[label] for label in labels)
            return (
                100 * sum(right[label] for label in labels) / image_count if image_count else None
            )

        by_task = [accuracy_on(labels) for labels in self._labels_by_task]
        tasks = zip(self._labels_by_task, by_task, strict=True)
        if any(labels and accuracy is None for labels, accuracy in tasks):
            return  # some tasks are still to be evaluated

        known_labels = set[int]().union(*self._labels_by_task)
        self.tracker.log(
            accuracy=accuracy_on(known_labels),
            accuracy_by_task=by_task,
            images=sum(images[label] for label in known_labels),
            **{metric.ACCURACY_OLD: accuracy_on(known_labels - self._labels_by_task[-1])},
        )

    def _counts_answers(self, strategy: Any) -> bool:
        """Return False before a task has ended, and for the training images."""
        is_after_task = bool(self._labels_by_task) and not self._is_open
        return is_after_task and strategy.experience.origin_stream.name != "train"
