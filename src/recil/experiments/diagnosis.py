"""Records a task's training curves, and says what to change if its model is worse than it could be.

All accuracies are in percent.
"""

from collections.abc import Mapping, Sequence

from recil import metric
from recil.config.settings import ExperimentSettings
from recil.runs.results import PhaseRecord
from recil.training.loop import EntryWork
from recil.units import counted, percent

_LEAST_TRAINING_ACCURACY = 70
# A gap in accuracy is reported only if it reaches both this many points and this many photos.
_LEAST_GAP_POINTS = 10
_LEAST_GAP_PHOTOS = 4
_SIGNIFICANT_DIGITS = 4
_GRAPH_PROBLEMS = {"failed": "could not be captured", "no memory": "did not fit into memory"}


def phase_records(done: Sequence[EntryWork]) -> list[PhaseRecord]:
    """Return the losses and accuracies of each training phase in a task's work, by epoch."""
    return [_phase_record(work) for work in done if work.epochs]


def graph_flags(phases: Sequence[PhaseRecord]) -> list[str]:
    """Return a flag if a phase that should have had a CUDA graph has trained without one."""
    uses = {phase.cuda_graph for phase in phases}
    return [
        f"a CUDA graph {problem}, so time and energy are those of single kernels"
        for use, problem in _GRAPH_PROBLEMS.items()
        if use in uses
    ]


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

    symptoms = {}
    main = phases[0]
    if main.accuracy and main.accuracy[-1] < _LEAST_TRAINING_ACCURACY:
        symptoms["training accuracy"] = (
            f"the model is undertrained: after {counted(main.epochs, 'epoch')} it gets only "
            f"{percent(main.accuracy[-1])} of its own training photos right. {train_longer}. "
            f"If the loss in training.png hardly falls, try an --lr other than {settings.lr:g}."
        )
    if metric.ACCURACY_TOP1 in metrics:
        least_gap = max(_LEAST_GAP_POINTS, 100 * _LEAST_GAP_PHOTOS / validation_photos)
        symptoms |= _validation_symptoms(metrics, least_gap, train_longer)
    return symptoms


def _validation_symptoms(
    metrics: Mapping[str, float], least_gap: float, train_longer: str
) -> dict[str, str]:
    top1 = metrics[metric.ACCURACY_TOP1]
    old = metrics.get(metric.ACCURACY_OLD, 0)
    new = metrics.get(metric.ACCURACY_NEW, 0)
    nearest_mean = metrics.get(metric.ACCURACY_NME, 0)
    teacher = metrics.get(metric.ACCURACY_TEACHER, 0)

    symptoms = {}
    if nearest_mean - top1 >= least_gap:  # the features are better than the head makes of them
        gap = f"its head scores {percent(top1)}, and the nearest class mean {percent(nearest_mean)}"
        if metric.ACCURACY_OLD in metrics and new - old >= 2 * least_gap:
            symptoms["bias"] = (
                f"the model favours the new classes ({percent(new)}, against {percent(old)} on the "
                f"old): {gap}. Keep more exemplars, or use a method that corrects this, such as wa."
            )
        else:
            symptoms["head"] = f"the model is undertrained: {gap}. {train_longer}."
    if teacher - top1 >= least_gap:
        symptoms["student"] = (
            f"the model is undertrained: it scores {percent(top1)}, and its teacher "
            f"{percent(teacher)}. {train_longer}."
        )
    if metric.ACCURACY_NEW in metrics and new < old / 2 and old - new >= least_gap:
        symptoms["new classes"] = (
            f"the model has hardly learned its new classes: {percent(new)}, against "
            f"{percent(old)} on the old. {train_longer}, or add photos of the new classes."
        )
    return symptoms


def _phase_record(work: EntryWork) -> PhaseRecord:
    epochs = work.epochs
    losses = {}
    for term in dict.fromkeys(term for epoch in epochs for term in epoch.losses):
        losses[term] = [_rounded(epoch.losses.get(term, 0)) for epoch in epochs]

    accuracy = [_rounded(epoch.accuracy) for epoch in epochs if epoch.accuracy is not None]
    if len(accuracy) < len(epochs):  # a curve with gaps would not line up with the epochs
        accuracy = []
    return PhaseRecord(name=work.phase, losses=losses, accuracy=accuracy, cuda_graph=work.graph_use)


def _rounded(value: float) -> float:
    return float(f"{value:.{_SIGNIFICANT_DIGITS}g}")
