"""The object that `recil.track` returns."""

import atexit
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from numbers import Integral
from pathlib import Path
from types import TracebackType
from typing import Any, Self

from recil import metric
from recil.energy.metering import Window
from recil.errors import InputError, RecilError, reason_for
from recil.logs import log
from recil.recording.recorder import Recorder
from recil.runs.folder import Run
from recil.runs.results import Results, TaskResult
from recil.tracker.figures import accuracies_by_task, accuracy_flags, task_metrics

Classes = int | Iterable[Any] | None


class Tracker:
    """Meters the tasks that your code trains, and records what you log about them.

    It is a context manager. Outside a `with` block, call `close`, or it closes as Python exits.
    Once the run has started, a failing meter, store, disk or export only causes a warning.

    On all ranks of a distributed training but the first, it does nothing.
    """

    def __init__(self, run: AbstractContextManager[Recorder] | None) -> None:
        self._context = run
        self._recorder = run.__enter__() if run else None
        self._run = self._recorder.run if self._recorder else None
        self._process_id = os.getpid()
        self._open_task: tuple[Window, TaskResult] | None = None
        self._known_classes: set[str] = set()
        self._example: Any = None
        self._warnings: set[str] = set()
        atexit.register(self._close_at_exit)

    @property
    def folder(self) -> Path | None:
        """The run's folder, or None on another rank than the first."""
        return self._run.folder if self._run else None

    @property
    def results(self) -> Results | None:
        """The contents of the run's `results.json`, or None on another rank than the first."""
        return self._run.results if self._run else None

    @contextmanager
    def task(self, classes: Classes = None, *, joint: bool = False) -> Iterator[None]:
        """Meter the block as one task's training. If it raises, it counts as lost work.

        Args:
            classes: The names or labels of the task's classes, or the number of its new ones.
            joint: Whether the task retrains on all data so far.
        """
        self.start_task(classes, joint=joint)
        try:
            yield
        except BaseException:
            self._lose_open_task()
            raise
        self.end_task()

    def start_task(
        self, classes: Classes = None, *, joint: bool = False, unix_s: float | None = None
    ) -> None:
        """Start a task's window, as `task` does, for code that works by callbacks.

        Args:
            classes: As for `task`.
            joint: As for `task`.
            unix_s: When the task started, if that was not just now.
        """
        recorder = self._open_recorder()
        if recorder is None:
            return
        if self._open_task:
            raise InputError("A task starts inside another.", "End each task before the next.")

        result = self._new_result(classes, joint, recorder.task_number)
        with self._warning_of_faults():
            recorder.begin_attempt()
        self._open_task = (recorder.metering.open_window(unix_s), result)

    def end_task(self, *, unix_s: float | None = None, flags: Iterable[str] = ()) -> None:
        """End the window that `start_task` has started, and save the task.

        Args:
            unix_s: When the task ended, if that was not just now.
            flags: Reasons to doubt the task's figures.
        """
        recorder = self._open_recorder()
        if recorder is None:
            return
        if self._open_task is None:
            raise InputError("A task ends that has not started.", "Call start_task first.")

        window, result = self._open_task
        recorder.metering.close_window(window, unix_s)
        self._open_task = None
        self._known_classes.update(result.classes)
        result.flags += flags
        with self._warning_of_faults():
            recorder.note(window, result)

    def discard_task(self) -> None:
        """Forget the window that `start_task` has started, as if it had never been."""
        self._open_task = None
        if recorder := self._open_recorder():
            recorder.metering.abandon_window()
            recorder.run.results.attempt = None

    def log(
        self,
        *,
        accuracy: float | None = None,
        accuracy_by_task: Iterable[float | None] | None = None,
        images: int | None = None,
        flops_train: float | None = None,
        model: Any = None,
        example: Any = None,
        **metrics: Any,
    ) -> None:
        """Add figures to the task that has just ended, and publish it. This is not metered.

        It may be called several times for a task. A number may also be a tensor of one element.

        Args:
            accuracy: The top-1 accuracy on all classes so far, in percent.
            accuracy_by_task: The accuracy in percent on the classes of task 0, 1 and so on, from
                which forgetting follows.
            images: The number of images that `accuracy` was measured on, which gives its interval.
            flops_train: The FLOPs of the task's training. A multiply-accumulate counts as 2.
            model: A torch module, or the path of an ONNX file. The task gets its parameters, its
                inference FLOPs, its latency and its ONNX file.
            example: A batch of the model's input, or a tuple of them. It is needed once, to export
                a torch module.
            **metrics: Numbers of your own, which are stored under their names.

        Raises:
            InputError: If no task has ended, or a value is impossible.
        """
        recorder = self._open_recorder()
        if recorder is None:
            return
        if self._open_task or recorder.task_number == 0:
            raise InputError(
                "`log` adds figures to the task that has just ended, and there is none.",
                "Call it after the block `with run.task(...)`, so that it is not metered.",
            )

        figures = task_metrics(accuracy, images, flops_train, metrics)
        flags = accuracy_flags(figures)
        by_task = None
        if accuracy_by_task is not None:
            by_task = accuracies_by_task(accuracy_by_task, recorder.task_number)
            if by_task[-1] is not None:
                figures.setdefault(metric.ACCURACY_NEW, by_task[-1])

        if example is not None:
            self._example = example
        if model is not None:
            from recil.tracker.logged_model import store_model  # ONNX is slow to import

            model_file = recorder.run.model_file(recorder.task_number - 1)
            model_metrics, model_flags = store_model(model, self._example, model_file)
            figures |= model_metrics
            flags += model_flags
        with self._warning_of_faults():
            recorder.amend(figures, flags, by_task)

    def close(self, error: BaseException | None = None) -> None:
        """End the run, draw its plots and publish it. A task that is still open is lost work.

        Args:
            error: What has stopped the training, if it did not finish.
        """
        recorder = self._recorder
        if recorder is None or self._context is None:
            return
        self._recorder = None
        atexit.unregister(self._close_at_exit)
        if isinstance(error, SystemExit) and not error.code:
            error = None

        with self._warning_of_faults():
            recorder.measure_noted_again()
            recorder.run.save()
        with self._warning_of_faults():
            self._context.__exit__(type(error) if error else None, error, None)
            self._run = Run.open(recorder.run.folder)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        error_type: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self.close(error)

    def _open_recorder(self) -> Recorder | None:
        if self._context and self._recorder is None:
            raise InputError("The tracked run has ended.", "Call recil.track for a new one.")
        return self._recorder

    def _new_result(self, classes: Classes, is_joint: bool, number: int) -> TaskResult:
        new_classes = self._new_names(classes)
        result = TaskResult(
            kind="joint" if is_joint or number == 0 else "incremental",
            classes=new_classes,
            metrics={},
            accuracy_by_task=[None] * (number + 1),
        )
        if classes is not None:
            result.metrics[metric.DATA_CLASSES] = len(self._known_classes) + len(new_classes)
        return result

    def _new_names(self, classes: Any) -> list[str]:
        """Return the names of those of a task's classes that are new. Counted ones are numbered."""
        if hasattr(classes, "tolist"):  # a tensor or an array
            classes = classes.tolist()
        if classes is None:
            return []
        if isinstance(classes, Integral) and int(classes) >= 0:
            known_count = len(self._known_classes)
            classes = range(known_count, known_count + int(classes))
        if isinstance(classes, str) or not isinstance(classes, Iterable):
            raise InputError(
                f"A task's classes cannot be {classes!r}.",
                "Give a list of their names or labels, or their number.",
            )
        names = [str(name.item() if hasattr(name, "item") else name) for name in classes]
        return [name for name in dict.fromkeys(names) if name not in self._known_classes]

    def _lose_open_task(self) -> None:
        self._open_task = None
        if self._recorder:
            with self._warning_of_faults():
                self._recorder.lose_attempt()

    def _close_at_exit(self) -> None:
        if os.getpid() == self._process_id:  # and not in a forked worker
            is_interactive = hasattr(sys, "ps1")  # where an old exception has ended nothing
            self.close(None if is_interactive else getattr(sys, "last_value", None))

    @contextmanager
    def _warning_of_faults(self) -> Iterator[None]:
        """Turn an error of recil's own work into a warning, so that the training goes on."""
        try:
            yield
        except Exception as error:
            cause = error.cause if isinstance(error, RecilError) else reason_for(error)
            if cause not in self._warnings:
                log.warning(f"recil could not record all of the run: {cause}")
            self._warnings.add(cause)
