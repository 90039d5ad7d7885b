"""Detects when a task's model is worse than its method allows, and says what to change."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from recil import metric
from recil.config.settings import ExperimentSettings
from recil.runs.results import PhaseRecord
from recil.units import counted, percent

if TYPE_CHECKING:
    from recil.training.history import Epoch
    from recil.training.loop import Work

_LEAST_TRAINING_ACCURACY = 70
# A gap in accuracy is reported only if it reaches both this many points and this many photos.
_GAP_POINTS, _GAP_PHOTOS = 10, 4
_DIGITS = 4


def phase_records(done: Sequence["Work"]) -> list[PhaseRecord]:
    return [_record(work.phase, work.epochs) for work in done if work.epochs]


def diagnose(
    metrics: Mapping[str, float],
    phases: Sequence[PhaseRecord],
    validation_photos: int,
    settings: ExperimentSettings,
) -> dict[str, str]:
    """Return a sentence with cause and remedy for each symptom that the task shows."""
    if not phases:
        return {}
    train_longer = f"Raise --epoch-scale from {settings.epoch_scale:g}"
    if not settings.pretrained:
        train_longer += ", or start from pretrained weights"
    findings = {}

    main = phases[0]
    if main.accuracy and main.accuracy[-1] < _LEAST_TRAINING_ACCURACY:
        findings["training accuracy"] = (
            f"the model is undertrained: after {counted(main.epochs, 'epoch')} it gets only "
            f"{percent(main.accuracy[-1])} of its own training photos right. {train_longer}. "
            f"If the loss in training.png hardly falls, try an --lr other than {settings.lr:g}."
        )
    if metric.ACCURACY_TOP1 not in metrics:
        return findings

    keys = metric.ACCURACY_TOP1, metric.ACCURACY_OLD, metric.ACCURACY_NEW
    top1, old, new = (metrics.get(key, 0) for key in keys)
    least_gap = max(_GAP_POINTS, 100 * _GAP_PHOTOS / validation_photos)
    if (nme := metrics.get(metric.ACCURACY_NME, 0)) - top1 >= least_gap:
        gap = f"its head scores {percent(top1)}, and the nearest class mean {percent(nme)}"
        if metric.ACCURACY_OLD in metrics and new - old >= 2 * least_gap:
            findings["bias"] = (
                f"the model favours the new classes ({percent(new)}, against {percent(old)} on the "
                f"old): {gap}. Keep more exemplars, or use a method that corrects this, such as wa."
            )
        else:
            findings["head"] = f"the model is undertrained: {gap}. {train_longer}."
    if (teacher := metrics.get(metric.ACCURACY_TEACHER, 0)) - top1 >= least_gap:
        findings["student"] = (
            f"the model is undertrained: it scores {percent(top1)}, and its teacher "
            f"{percent(teacher)}. {train_longer}."
        )
    if metric.ACCURACY_NEW in metrics and new < old / 2 and old - new >= least_gap:
        findings["new classes"] = (
            f"the model has hardly learned its new classes: {percent(new)}, against "
            f"{percent(old)} on the old. {train_longer}, or add photos of the new classes."
        )
    return findings


def _record(name: str, epochs: Sequence["Epoch"]) -> PhaseRecord:
    terms = dict.fromkeys(term for epoch in epochs for term in epoch.losses)
    losses = {term: [_rounded(epoch.losses.get(term, 0)) for epoch in epochs] for term in terms}
    accuracy = [_rounded(epoch.accuracy) for epoch in epochs if epoch.accuracy is not None]
    is_whole = len(accuracy) == len(epochs)
    return PhaseRecord(name=name, losses=losses, accuracy=accuracy if is_whole else [])


def _rounded(value: float) -> float:
    return float(f"{value:.{_DIGITS}g}")
