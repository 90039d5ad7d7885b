"""What must hold for each built-in method."""

import pytest
import torch

from recil.config.presets import BUILT_IN_METHODS
from recil.learning.exemplars import Budget
from recil.learning.task import Task
from recil.training.checkpoint import Checkpoint
from recil.training.execute import planned_images
from tests.support.learning import ONE_EPOCH, learn, new_method, noise_loader

INCREMENTAL = [name for name in BUILT_IN_METHODS if name != "joint"]
# A one-class first task, a one-class later task, and a class with fewer images than its quota.
COUNTS = (6, 2, 5, 6)
TASKS = [Task(0, COUNTS[:1]), Task(1, COUNTS[:3]), Task(3, COUNTS)]


@pytest.mark.parametrize("name", INCREMENTAL)
@pytest.mark.parametrize(
    ("budget", "exemplar_counts_by_task"),
    [
        (Budget(per_class=3), [[3], [3, 2, 3], [3, 2, 3, 3]]),
        (Budget(total=12), [[6], [4, 2, 4], [3, 2, 3, 3]]),
    ],
)
def test_awkward_tasks_go_as_planned(name, budget, exemplar_counts_by_task):
    method = new_method(name, budget)
    loader = noise_loader(COUNTS)
    for task, exemplar_counts in zip(TASKS, exemplar_counts_by_task, strict=True):
        planned = planned_images(method, task, ONE_EPOCH)
        assert learn(method, task) == planned

        logits = method.network(torch.randn(2, 3, 16, 16)).logits
        assert logits.shape == (2, task.classes)
        assert logits.isfinite().all()

        exemplar_labels = [loader.labels(ids.unique()).tolist() for ids in method.exemplars]
        expected = [[label] * count for label, count in enumerate(exemplar_counts)]
        assert exemplar_labels == (expected if method.keeps_exemplars else [])


@pytest.mark.parametrize("name", INCREMENTAL)
def test_a_method_rebuilt_from_its_checkpoint_goes_on_the_same(name, tmp_path):
    original = new_method(name)
    for task in TASKS[:2]:
        learn(original, task)
    checkpoint = Checkpoint(
        increments=[1, 2],
        state=original.state(),
        exemplars=original.exemplars,
        exemplar_pixels=torch.zeros(0),
    )
    checkpoint.save(tmp_path / "task")

    stored = Checkpoint.load(tmp_path / "task")
    rebuilt = new_method(name)
    rebuilt.restore(stored.increments, COUNTS, stored.state)
    rebuilt.exemplars = stored.exemplars

    for method in (original, rebuilt):
        torch.manual_seed(5)
        learn(method, TASKS[2])
    torch.testing.assert_close(rebuilt.state(), original.state(), rtol=0, atol=0, equal_nan=True)
