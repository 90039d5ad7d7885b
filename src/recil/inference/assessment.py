"""Calibrates, exports and scores a task's model, whichever learner has made it."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from recil import metric
from recil.config.settings import Settings
from recil.data.framing import framing_of
from recil.data.inputs import Inputs
from recil.data.photo import Photo
from recil.data.pixel_store import open_store
from recil.inference.calibration import ModelCalibration, calibrate, fit_error_thresholds
from recil.inference.candidate import Candidate
from recil.inference.export import export_and_measure
from recil.inference.needs import find_needs
from recil.inference.risk_control import automation_of
from recil.inference.scored_photos import TOP, Judgement, ModelOutputs
from recil.inference.trials import classes_on_trial
from recil.models.graph import TOLERATED_DEVIATION
from recil.models.onnx_runner import Model
from recil.models.rows import ComputedRows, Floats, Integers
from recil.runs.accuracy import Accuracy
from recil.runs.answers import Answer, accuracy_by_class, accuracy_of, accuracy_of_hits
from recil.runs.error_threshold import ErrorThreshold, error_threshold_metrics
from recil.runs.folder import Run
from recil.runs.manual_classes import manual_classes
from recil.runs.results import Results, TaskResult


class Assessment(NamedTuple):
    """A task's result, and the answers that its accuracies come from."""

    result: TaskResult
    validation_answers: list[Answer]
    test_answers: list[Answer]


def assess(
    candidate: Candidate,
    inputs: Inputs,
    run: Run,
    number: int,
    is_joint: bool,
    trial_limits: Sequence[float] = (),
    accuracy_left_out: Mapping[str, float] | None = None,
) -> Assessment:
    """Calibrate a task's model, write it to `run.model_file(number)`, and score it.

    Args:
        candidate: The model, with its outputs for the held-out photos.
        inputs: The run's settings and photos.
        run: The run, which is not changed.
        number: The task's number.
        is_joint: Whether the task has learned all photos so far.
        trial_limits: Limits on wrong answers to report on, in percent, if the run has none.
        accuracy_left_out: Each class's accuracy if a photo alone is left out, and not its series.
    """
    settings = inputs.settings
    classes = inputs.answered_classes(number)
    answered = set(classes)
    new_classes = inputs.classes_brought_by(number)

    calibration = calibrate(candidate, classes, settings.refuse_known)
    validation_answers = calibration.validated.answers
    on_trial = classes_on_trial(run, inputs, validation_answers)
    error_thresholds = fit_error_thresholds(
        candidate,
        inputs,
        calibration,
        limits=[settings.error_target] if settings.error_target else trial_limits,
        manual_classes=manual_classes(on_trial),
        earlier=_earlier_threshold(run.results, settings.error_target),
    )
    metrics = {metric.DATA_CLASSES: len(classes), **calibration.novelty_metrics}

    model_file = run.model_file(number)
    metadata = _metadata(run.results, number, settings, classes, calibration.temperature)
    in_the_model = error_thresholds[0] if settings.error_target else None
    export_metrics, export_flags = _export(
        candidate, calibration, in_the_model, metadata, model_file
    )
    metrics |= export_metrics

    accuracy_on = partial(_accuracy_on_tasks, candidate, validation_answers, inputs, answered)
    old_and_new = {
        metric.ACCURACY_OLD: accuracy_on(range(number)),
        metric.ACCURACY_NEW: accuracy_on([number]),
    }
    metrics |= _validation_metrics(candidate, calibration.validated, classes, old_and_new)

    test_answers = []
    if candidate.tested:
        exported = _as_exported(candidate.tested, inputs, model_file, is_faithful=not export_flags)
        test_answers = calibration.answers(exported.by_item())
        metrics |= accuracy_of(test_answers).as_metrics(metric.ACCURACY_TEST)
        for threshold in error_thresholds:
            threshold.tested = automation_of(test_answers, threshold)
    metrics |= error_threshold_metrics(error_thresholds, is_in_the_model=bool(in_the_model))

    catalog = inputs.catalog
    data_flags = [flag for flag, names in catalog.doubts.items() if set(names) & set(new_classes)]
    task_accuracies = [accuracy_on([task]) for task in range(number + 1)]
    seen_files = inputs.test.seen if inputs.test else {}
    photos = [photo for photo in catalog.photos if photo.class_name in answered]
    result = TaskResult(
        kind="joint" if is_joint else "incremental",
        classes=new_classes,
        metrics=metrics | candidate.precision.metrics,
        flags=candidate.precision.flags + export_flags + data_flags,
        accuracy_by_task=[accuracy.accuracy if accuracy else None for accuracy in task_accuracies],
        accuracy_by_class=accuracy_by_class(validation_answers),
        test_accuracy_by_class=accuracy_by_class(test_answers),
        one_session_classes=len(answered & set(candidate.one_session)),
        seen_test_photos=sum(answer.file in seen_files for answer in test_answers),
        is_cross_validated=catalog.is_cross_validated,
        precision="int8" if candidate.precision.int8 else "fp32",
        promises=error_thresholds,
        on_trial=on_trial,
        needs=find_needs(validation_answers, photos, accuracy_left_out or {}),
    )
    return Assessment(result, validation_answers, test_answers)


def _earlier_threshold(results: Results, max_error: float | None) -> ErrorThreshold | None:
    """Return the last certified threshold for this limit, or else the last one that has met it."""
    thresholds = [task.error_threshold for task in results.tasks if task.is_deployable]
    usable = [
        threshold
        for threshold in thresholds
        if threshold and threshold.max_error == max_error and threshold.meets_target
    ]
    certified = [threshold for threshold in usable if threshold.is_certified]
    return (certified or usable)[-1] if usable else None


def _metadata(
    results: Results, number: int, settings: Settings, classes: Sequence[str], temperature: float
) -> dict[str, str]:
    """Return what the ONNX file states about itself."""
    backbone = Path(settings.backbone)
    return {
        "classes": json.dumps(classes),
        "preprocessing": json.dumps(framing_of(settings).describe()),
        "backbone": backbone.name if backbone.is_absolute() else str(backbone),
        "backbone_licence": results.backbone_licence or "unknown",
        "run": results.title,
        "task": str(number),
        "temperature": str(temperature),
    }


def _export(
    candidate: Candidate,
    calibration: ModelCalibration,
    error_threshold: ErrorThreshold | None,
    metadata: Mapping[str, str],
    path: Path,
) -> tuple[dict[str, float], list[str]]:
    """Write the model, and return its metrics and flags. A failure is only a flag."""
    path.unlink(missing_ok=True)
    if isinstance(candidate.parts, str):
        return {}, [candidate.parts]
    pixels, logits = candidate.check
    return export_and_measure(
        candidate.parts,
        threshold=calibration.novelty_threshold,
        metadata=metadata,
        pixels=pixels,
        logits=logits,
        path=path,
        target=error_threshold,
    )


def _validation_metrics(
    candidate: Candidate,
    judgement: Judgement,
    classes: Sequence[str],
    old_and_new: Mapping[str, Accuracy | None],
) -> dict[str, float]:
    """Return each validation accuracy that is known, with its evidence."""
    answers = judgement.answers
    accuracies = {metric.ACCURACY_TOP1: _accuracy_on(answers, set(classes)), **old_and_new}
    if accuracies[metric.ACCURACY_TOP1] is None:
        accuracies[metric.ACCURACY_PARTIAL] = accuracy_of(answers)
    else:
        validated = candidate.validated.by_item()
        photos = validated.scored.photos
        if len(classes) > TOP:
            hits = judgement.is_in_top.tolist()
            accuracies[metric.ACCURACY_TOP5] = accuracy_of_hits(hits, validated.scored.bursts)
        for context, accuracy_there in _accuracy_by_context(answers, photos).items():
            accuracies[metric.ACCURACY_CONTEXT + context] = accuracy_there
        for key, logits in candidate.other_logits.items():
            outputs = candidate.validated._replace(logits=logits)
            accuracies[key] = accuracy_of(outputs.by_item().judge(classes).answers)

    metrics = {}
    for key, accuracy in accuracies.items():
        if accuracy:
            metrics.update(accuracy.as_metrics(key))
    return metrics


def _accuracy_on_tasks(
    candidate: Candidate,
    answers: Sequence[Answer],
    inputs: Inputs,
    answered: set[str],
    tasks: Sequence[int],
) -> Accuracy | None:
    """Return the accuracy on what some tasks have brought: their classes, or their contexts."""
    if not inputs.catalog.contexts:
        classes = {name for task in tasks for name in inputs.classes_brought_by(task)}
        return _accuracy_on(answers, classes & answered)
    contexts = {inputs.catalog.contexts[task] for task in tasks}
    photos = candidate.validated.by_item().scored.photos
    selected = [
        answer for answer, photo in zip(answers, photos, strict=True) if photo.context in contexts
    ]
    return accuracy_of(selected) if selected else None


def _accuracy_on(answers: Sequence[Answer], classes: set[str]) -> Accuracy | None:
    """Return the accuracy on some classes, or None if one of them has no photo."""
    selected = [answer for answer in answers if answer.truth in classes]
    if not selected or {answer.truth for answer in selected} != classes:
        return None
    return accuracy_of(selected)


def _accuracy_by_context(answers: Sequence[Answer], photos: Sequence[Photo]) -> dict[str, Accuracy]:
    by_context = defaultdict(list)
    for answer, photo in zip(answers, photos, strict=True):
        if photo.context:
            by_context[photo.context].append(answer)
    return {context: accuracy_of(by_context[context]) for context in sorted(by_context)}


def _as_exported(
    tested: ModelOutputs, inputs: Inputs, model_file: Path, is_faithful: bool
) -> ModelOutputs:
    """Return the outputs with the file's own logits wherever it might give another answer.

    A faithful export differs by rounding alone, so only the close calls are run again.
    """
    if not model_file.exists():
        return tested
    open_model = cache(partial(Model, model_file))
    store = open_store(framing_of(inputs.settings))

    def compute(rows: Integers) -> Floats:
        logits = tested.logits[rows]
        best_two = np.sort(logits)[:, -2:]
        margins = best_two[:, -1] - best_two[:, 0]
        largest = max(1, np.abs(logits).max())
        tolerance = 2 * TOLERATED_DEVIATION * largest if is_faithful else np.inf
        for index in np.flatnonzero(margins <= tolerance):
            photo = tested.scored.photos[rows[index]]
            logits[index] = open_model().logits(store.read(tested.scored.rows[photo.file]))
        return logits

    return tested._replace(logits=ComputedRows(len(tested.logits), compute))
