"""Calibrates, exports and scores a task's model, whichever learner has made it."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize_scalar
from scipy.special import logsumexp

from recil import metric
from recil.data.framing import framing_of
from recil.data.pixel_store import open_store
from recil.experiment.candidate import Candidate
from recil.experiment.inputs import Inputs
from recil.experiment.refusals import promises_of, unknown_metrics
from recil.experiment.scored_photos import ModelOutputs
from recil.models.discriminant import Floats
from recil.models.export import export_and_measure
from recil.models.graph import TOLERATED_DEVIATION
from recil.models.onnx_runner import Model
from recil.runs.accuracy import Accuracy
from recil.runs.answers import Answer, accuracy_of
from recil.runs.folder import Run
from recil.runs.promise import Promise, promise_metrics
from recil.runs.risk_control import outcome_of


class Assessment(NamedTuple):
    metrics: dict[str, float]
    flags: list[str]
    accuracy_by_task: list[float | None]
    validated: list[Answer]
    tested: list[Answer]
    promises: list[Promise]


def assess(candidate: Candidate, inputs: Inputs, run: Run, number: int) -> Assessment:
    """Fit the temperature and the thresholds of task `number`, write its model, and score it."""
    classes, outputs = inputs.catalog.classes, candidate.validated
    names = [classes[label] for label in inputs.answered_labels(number)]
    temperature = fit_temperature(outputs.logits.astype(float), outputs.scored.labels_among(names))
    metrics = unknown_metrics(candidate, names, inputs.settings.refuse_known)
    threshold = metrics.get(metric.UNKNOWN_THRESHOLD, np.inf)

    def answers(outputs: ModelOutputs) -> list[Answer]:
        return outputs.answers(names, temperature, threshold)

    promises, target = promises_of(candidate, inputs, names, answers), inputs.settings.error_target

    backbone = Path(inputs.settings.backbone)
    metadata = {
        "classes": json.dumps(names),
        "preprocessing": json.dumps(framing_of(inputs.settings).describe()),
        "backbone": backbone.name if backbone.is_absolute() else str(backbone),
        "backbone_licence": run.results.backbone_licence or "unknown",
        "run": run.results.title,
        "task": str(number),
        "temperature": str(temperature),
    }
    (path := run.model_file(number)).unlink(missing_ok=True)
    if isinstance(candidate.parts, str):
        flags = [candidate.parts]
    else:
        costs, flags = export_and_measure(
            candidate.parts,
            threshold,
            metadata,
            *candidate.check,
            path,
            promises[0] if target else None,
        )
        metrics |= costs

    validated, tested = answers(outputs.by_item()), []
    brought = [inputs.labels_brought_by(task) for task in range(number + 1)]
    by_task = [{classes[label] for label in labels} & {*names} for labels in brought]
    for key, accuracy in _accuracies(candidate, validated, names, by_task[-1]):
        metrics |= accuracy.as_metrics(key) if accuracy else {}
    if candidate.tested:
        exported = _as_exported(candidate.tested, inputs, path, is_faithful=not flags)
        tested = answers(exported.by_item())
        for promise in promises:
            promise.tested = outcome_of(tested, promise)
        metrics |= accuracy_of(tested).as_metrics(metric.ACCURACY_TEST)
    return Assessment(
        metrics | promise_metrics(promises, bool(target)) | candidate.precision.metrics,
        candidate.precision.flags + flags,
        [one.accuracy if (one := _accuracy_on(validated, own)) else None for own in by_task],
        validated,
        tested,
        promises,
    )


def _accuracies(
    candidate: Candidate, answers: Sequence[Answer], names: Sequence[str], new: set[str]
) -> Iterator[tuple[str, Accuracy | None]]:
    """Yield each accuracy with its key. `new` are the classes that the task has introduced."""
    yield metric.ACCURACY_TOP1, (overall := _accuracy_on(answers, {*names}))
    yield metric.ACCURACY_OLD, _accuracy_on(answers, {*names} - new)
    yield metric.ACCURACY_NEW, _accuracy_on(answers, new)
    if overall is None:
        yield metric.ACCURACY_PARTIAL, accuracy_of(answers)
        return
    contexts = [photo.context for photo in candidate.validated.by_item().scored.photos]
    for context in sorted({*filter(None, contexts)}):
        own = [one for one, at in zip(answers, contexts, strict=True) if at == context]
        yield metric.ACCURACY_CONTEXT + context, accuracy_of(own)
    for key, logits in candidate.other_logits.items():
        yield key, accuracy_of(candidate.validated._replace(logits=logits).by_item().answers(names))


def _accuracy_on(answers: Sequence[Answer], classes: set[str]) -> Accuracy | None:
    """Return the accuracy on some classes, or None if one of them has no photo."""
    own = [one for one in answers if one.truth in classes]
    return accuracy_of(own) if own and {one.truth for one in own} == classes else None


def _as_exported(
    tested: ModelOutputs, inputs: Inputs, path: Path, is_faithful: bool
) -> ModelOutputs:
    """Return the outputs with the file's own logits wherever it might give another answer.

    A faithful export differs by rounding alone, so only the close calls are run again.
    """
    logits, best = tested.logits.copy(), np.sort(tested.logits)[:, -2:]
    reach = 2 * TOLERATED_DEVIATION * max(1, np.abs(logits).max()) if is_faithful else np.inf
    if path.exists() and len(close := np.flatnonzero(best[:, -1] - best[:, 0] <= reach)):
        model, store = Model(path), open_store(framing_of(inputs.settings))
        for at in close.tolist():
            logits[at] = model.logits(store.read(tested.scored.rows[tested.scored.photos[at].file]))
    return tested._replace(logits=logits)


def fit_temperature(logits: Floats, labels: NDArray[np.int64]) -> float:
    """Return the temperature T that maximises the likelihood of `labels` in softmax(logits / T).

    That is temperature scaling (Guo et al. 2017). A cosine head's logits lie within ±1, so their
    plain softmax would be nearly uniform for every photo.
    """
    centred = logits - logits.mean(1, keepdims=True)
    spread = float(centred.std())
    if not 0 < spread < np.inf:
        return 1
    # Count one extra photo as wrong: with no errors, the fit would push every top score to 1.
    right = centred[np.arange(len(labels)), labels].sum() / (len(labels) + 1)

    def loss(log_factor: float) -> float:
        temperature = spread * np.exp(log_factor)
        return logsumexp(centred / temperature, axis=1).mean() - right / temperature

    return spread * float(np.exp(minimize_scalar(loss, bounds=(-6, 6), method="bounded").x))
