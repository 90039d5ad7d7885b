"""Assesses a task's model after its window: scores it, fits its threshold, and exports it."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from recil import metric
from recil.data.held_out import HeldOut
from recil.experiment.evaluation import evaluate, logits_and_features
from recil.experiment.exporting import export_task
from recil.experiment.scored_photos import ScoredPhotos
from recil.experiment.setup import Setup
from recil.experiment.unknown_parts import fit_refusing
from recil.learning.method import Method
from recil.learning.task import Task
from recil.models.export import ONNX_CHECK_IMAGES
from recil.models.novelty import Novelty
from recil.runs.answers import TEST, VALIDATION, Answer, accuracy_of, save_answers
from recil.runs.checkpoint import Deployment
from recil.runs.folder import Run
from recil.training.loader import ImageLoader


class Assessment(NamedTuple):
    metrics: dict[str, float]
    flags: list[str]
    accuracy_by_task: list[float | None]
    validated: list[Answer]
    tested: list[Answer]
    deployment: Deployment
    novelty: Novelty | None


class Assessor:
    def __init__(self, setup: Setup, run: Run, train: ImageLoader) -> None:
        def scored(held_out: HeldOut | None) -> ScoredPhotos | None:
            return ScoredPhotos(setup, held_out.photos, held_out.rows) if held_out else None

        self._setup, self._run, self._train = setup, run, train
        self.val = ScoredPhotos(setup, setup.catalog.val, setup.rows)
        self._test, self._for_threshold = scored(setup.test), scored(setup.threshold_photos)

    def forget_features(self) -> None:
        """Drop the cached features, since a joint task may change even a frozen backbone."""
        for photos in filter(None, (self.val, self._test, self._for_threshold)):
            photos.features.clear()

    def assess(self, method: Method, number: int, task: Task) -> Assessment:
        """Score the model of task `number`, and write its answers and its pending model."""
        setup, val, settings = self._setup, self.val, self._setup.settings
        labels_by_task = [setup.labels_brought_by(earlier) for earlier in range(number + 1)]
        answered, novelty, refusing = setup.catalog.answered_labels(task.classes), None, None
        names = {label: setup.catalog.classes[label] for label in answered}
        with setup.training.engine.heap():
            metrics, by_task, temperature, logits = evaluate(
                method,
                labels_by_task,
                self._train,
                val.loader,
                val.bursts,
                val.features,
                answered,
                bool(task.new_classes),
            )
            if settings.unknown:
                is_one_session = 2 * len({*names.values()} & {*setup.catalog.one_session}) > len(
                    names
                )
                scored = val, self._for_threshold, self._test
                novelty, of_unknown = fit_refusing(
                    method,
                    labels_by_task,
                    answered,
                    self._train,
                    scored,
                    settings.refuse_known,
                    is_one_session,
                )
                metrics, refusing = (
                    metrics | of_unknown,
                    (novelty, of_unknown[metric.UNKNOWN_THRESHOLD]),
                )

        deployment, ids = Deployment(classes=names, temperature=temperature), val.ids(task.classes)
        pixels = val.loader.pixels(ids[:: math.ceil(len(ids) / ONNX_CHECK_IMAGES)])
        footprint, flags = export_task(
            self._run, number, method.network, deployment, refusing, pixels
        )
        validated = val.answers(logits, task.classes, deployment)
        if tested := self._test_answers(method, labels_by_task, deployment, is_faithful=not flags):
            metrics |= accuracy_of(tested).as_metrics(metric.ACCURACY_TEST)
        save_answers(self._run.answers_file(number), {VALIDATION: validated, TEST: tested})
        return Assessment(
            metrics | footprint, flags, by_task, validated, tested, deployment, novelty
        )

    def _test_answers(
        self,
        method: Method,
        labels_by_task: Sequence[range],
        deployment: Deployment,
        is_faithful: bool,
    ) -> list[Answer]:
        """Return the task's answers for the test photos, exactly as `recil predict` gives them."""
        test, class_count = self._test, labels_by_task[-1].stop
        if not (test and len(test.ids(class_count))):
            return []
        with self._setup.training.engine.heap():
            logits, _ = logits_and_features(method, labels_by_task, test.loader, test.features)
        logits = logits.cpu()[:, list(deployment.classes)]
        if (exported := self._run.pending_model(len(labels_by_task) - 1)).exists():
            logits = test.as_exported(logits, class_count, exported, is_faithful)
        return test.answers(logits, class_count, deployment)
