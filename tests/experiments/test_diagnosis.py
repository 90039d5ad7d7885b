from pathlib import Path

import pytest

from recil.config.resolve import resolve_settings
from recil.experiments.diagnosis import diagnose
from recil.runs.results import PhaseRecord
from tests.support.runs import history, small_run

SETTINGS = resolve_settings("custom", {"data": "photos"})

# Its loss has no named terms, its phase has a name that MLflow refuses, and it learns nothing.
IDLE_METHOD = """
import torch.nn.functional as F
from recil.learning import Method, Objective, Phase, Schedule

class Idle(Method):
    def plan(self, task):
        schedule = Schedule(epochs=70, lr=1e-9)
        return [Phase("a [slow] phase?", schedule, self.objective), self.herding(task)]

    def objective(self, task):
        def loss(batch):
            return F.cross_entropy(self.network(batch.images).logits, batch.labels)

        return Objective(self.network, loss)
"""


def symptoms(training=99.0, photos=200, **accuracies):
    """Diagnose a task with this training accuracy, and these accuracies on so many photos."""
    metrics = {f"accuracy/{name}": value for name, value in accuracies.items()}
    phase = PhaseRecord(name="training", losses={"total": [2, 1]}, accuracy=[10, training])
    return list(diagnose(metrics, [phase], photos, SETTINGS))


@pytest.mark.parametrize(
    ("figures", "expected"),
    [
        ({"top1": 85, "new": 90, "old": 83, "nme": 88, "teacher": 87}, []),
        ({"top1": 50.9, "new": 50.9, "nme": 84.5}, ["head"]),
        ({"top1": 50, "new": 50, "nme": 75, "photos": 8}, []),  # the gap is two photos
        ({"top1": 50, "new": 95, "old": 35, "nme": 70}, ["bias"]),
        ({"top1": 60, "new": 5, "old": 75, "teacher": 80}, ["student", "new classes"]),
        ({"top1": 40, "new": 40, "training": 45}, ["training accuracy"]),
        ({"partial": 40, "training": 45}, ["training accuracy"]),
    ],
)
def test_symptoms(figures, expected):
    assert symptoms(**figures) == expected


@pytest.mark.plots
@pytest.mark.publishes
def test_a_run_says_at_once_that_it_is_undertrained(photos, logged):
    Path("idle.py").write_text(IDLE_METHOD)
    run = small_run(photos, [4, 2], method="idle.py:Idle")

    before_task_1, task_1, _ = logged().partition("Task  1")
    assert task_1
    assert "task 0: the model is undertrained" in before_task_1
    assert "Raise --epoch-scale from 0.03" in before_task_1

    phases = [phase for task in run.results.tasks for phase in task.phases]
    assert [list(phase.losses) for phase in phases] == [["total"], ["total"]]
    assert [phase.epochs for phase in phases] == [2, 2]
    accuracies = phases[0].accuracy + phases[1].accuracy
    assert history(run, "train/a_slow_phase_/accuracy") == list(enumerate(accuracies))
    assert (run.folder / "training.png").exists()


@pytest.mark.publishes
def test_each_phase_logs_its_named_terms(photos):
    run = small_run(photos, [2, 1], method="podnet")
    first_task, second_task = run.results.tasks
    training, fine_tuning = second_task.phases

    assert training.name == "training"
    assert fine_tuning.name == "fine-tuning"
    assert list(training.losses) == ["classification", "pod_spatial", "pod_flat"]
    assert list(fine_tuning.losses) == list(training.losses)

    points = enumerate(training.losses["pod_flat"], start=first_task.phases[0].epochs)
    assert history(run, "train/training/loss_pod_flat") == list(points)
    last_step, last_total = history(run, "train/training/loss_total")[-1]
    assert last_step == 9
    assert last_total == pytest.approx(sum(values[-1] for values in training.losses.values()))
