"""Assesses a task's model after its window: scores it, fits its threshold, and exports it."""

import json
import math
from collections import ChainMap
from collections.abc import Mapping
from typing import NamedTuple

from recil import metric
from recil.data.bursts import KnownBursts
from recil.data.held_out import HeldOut
from recil.experiment.evaluation import evaluate
from recil.experiment.exporting import export_task
from recil.experiment.reader import Reader
from recil.experiment.scored_photos import ScoredPhotos
from recil.experiment.setup import Setup
from recil.experiment.unknown_parts import Refusing, fit_refusing
from recil.experiment.variants import Choices, choose
from recil.learning.method import Method
from recil.learning.task import Task
from recil.models.export import ONNX_CHECK_IMAGES, Deployed
from recil.models.novelty import Novelty
from recil.runs.answers import TEST, VALIDATION, Answer, accuracy_of, save_answers
from recil.runs.cache import RunCache
from recil.runs.checkpoint import Deployment
from recil.runs.folder import Run
from recil.runs.results import Precision
from recil.training.loader import ImageLoader

_BURSTS = "bursts"


class Assessment(NamedTuple):
    metrics: dict[str, float]
    flags: list[str]
    accuracy_by_task: list[float | None]
    validated: list[Answer]
    tested: list[Answer]
    deployment: Deployment
    novelty: Novelty | None
    precision: Precision


class Assessor:
    def __init__(self, setup: Setup, run: Run, train: ImageLoader, cache: RunCache) -> None:
        used: KnownBursts = {}
        bursts = ChainMap(used, json.loads(cache.get(_BURSTS, "") or "{}"))

        def scored(held_out: HeldOut | None) -> ScoredPhotos | None:
            return ScoredPhotos(setup, held_out.photos, held_out.rows, bursts) if held_out else None

        self._setup, self._run, self._train = setup, run, train
        self.val = ScoredPhotos(setup, setup.catalog.val, setup.rows, bursts)
        self._test, self._for_threshold = scored(setup.test), scored(setup.threshold_photos)
        cache.put(_BURSTS, "", json.dumps(used).encode())

    def assess(self, choices: Choices, number: int, task: Task) -> Assessment:
        """Choose and score the model of task `number`, and write its answers and pending model."""
        setup, val = self._setup, self.val
        labels_by_task = [setup.labels_brought_by(earlier) for earlier in range(number + 1)]
        answered = setup.catalog.answered_labels(task.classes)
        names = {label: setup.catalog.classes[label] for label in answered}
        accuracies = [val.accuracy(one.reader, task.classes, answered) for one in choices.variants]
        (precision, method, reader, graph), of_choice = choose(choices, accuracies)
        metrics, by_task, temperature, logits = evaluate(
            method.eval(),
            labels_by_task,
            self._train,
            val.loader,
            val.bursts,
            reader,
            answered,
            has_grown=bool(task.new_classes),
        )
        novelty, of_unknown = self._refusing(method, reader, task, names) or (None, {})

        deployment, ids = Deployment(classes=names, temperature=temperature), val.ids(task.classes)
        threshold = of_unknown.get(metric.UNKNOWN_THRESHOLD, 0)
        checked = ids[:: math.ceil(len(ids) / ONNX_CHECK_IMAGES)]
        footprint, flags = export_task(
            self._run,
            number,
            Deployed(reader.extractor, graph, answered, novelty, threshold),
            deployment,
            val.loader.pixels(checked),
            reader.logits_on_cpu(val.loader, checked)[:, answered],
        )
        validated = val.answers(logits, task.classes, deployment)
        if tested := self._test_answers(reader, number, task, deployment, is_faithful=not flags):
            metrics |= accuracy_of(tested).as_metrics(metric.ACCURACY_TEST)
        save_answers(self._run.answers_file(number), {VALIDATION: validated, TEST: tested})
        metrics |= of_unknown | of_choice | footprint
        return Assessment(
            metrics,
            choices.flags + flags,
            by_task,
            validated,
            tested,
            deployment,
            novelty,
            precision,
        )

    def _refusing(
        self, method: Method, reader: Reader, task: Task, names: Mapping[int, str]
    ) -> Refusing | None:
        settings, one_session = self._setup.settings, self._setup.catalog.one_session
        if not settings.unknown:
            return None
        return fit_refusing(
            method,
            reader,
            task.classes,
            list(names),
            self._train,
            (self.val, self._for_threshold, self._test),
            settings.refuse_known,
            is_one_session=2 * len({*names.values()} & {*one_session}) > len(names),
        )

    def _test_answers(
        self, reader: Reader, number: int, task: Task, deployment: Deployment, is_faithful: bool
    ) -> list[Answer]:
        """Return the task's answers for the test photos, exactly as `recil predict` gives them."""
        test = self._test
        if not (test and len(ids := test.ids(task.classes))):
            return []
        logits = reader.read(test.loader, ids).logits.cpu()[:, list(deployment.classes)]
        if (exported := self._run.pending_model(number)).exists():
            logits = test.as_exported(logits, task.classes, exported, is_faithful)
        return test.answers(logits, task.classes, deployment)
