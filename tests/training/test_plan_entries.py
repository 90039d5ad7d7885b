"""What a plan can ask of the training loop: ids, subsets, replays, own passes and optimisers."""

import pydoc
from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from recil.errors import InputError
from recil.experiments.flop_count import count_task_flops, total_flops
from recil.learning import Data, Group, ImageStep, Method, Objective, Phase, Schedule, Task
from recil.learning.exemplars import Budget
from recil.learning.schedule import OPTIMISERS
from recil.models.resnet import tiny
from recil.training.execute import planned_images, run_plan
from recil.training.frozen_cache import FrozenCache
from tests.support.learning import ONE_EPOCH, CountingProgress, learn, new_method, noise_loader

ONCE = Schedule(epochs=1, milestones=(), lr=0.5, momentum=0, weight_decay=0)
FIRST = Task(0, (4, 4))


class Planned(Method):
    """Its plan is given, and it has one weight of its own, which starts at 0."""

    def __init__(self, entries):
        super().__init__(Method.Settings(), tiny(), Budget(per_class=2))
        self.weight = torch.nn.Parameter(torch.zeros(1, 1))
        self.entries = entries
        self.batches = []

    def plan(self, task):
        return self.entries(self, task)

    def recording(self, task, **options):
        """Return an objective whose gradient is 1."""

        def loss(batch):
            self.batches.append(batch)
            return self.weight.sum()

        return Objective(self, loss, groups=[Group([self.weight])], **options)


def test_a_batchs_ids_are_those_of_its_images():
    method = Planned(lambda method, _: [Phase("", ONCE, method.recording)])
    learn(method, FIRST, replace(ONE_EPOCH, augment="none"))
    loader = noise_loader(FIRST.image_counts)
    for batch in method.batches:
        assert torch.equal(batch.images, loader.images(batch.ids))
    assert sorted(torch.cat([batch.ids for batch in method.batches]).tolist()) == list(range(8))


@given(st.integers(1, 60), st.integers(0, 40))
def test_a_split_parts_a_class_and_holds_out_at_most_half(count, per_class):
    trained, held_out = (part.of(100 + torch.arange(count)) for part in Data.NEW.split(per_class))
    assert sorted([*trained.tolist(), *held_out.tolist()]) == list(range(100, 100 + count))
    assert len(held_out) == min(per_class, count // 2)


def test_the_held_out_images_are_evenly_spaced():
    _, held_out = Data.NEW.split(2)
    assert held_out.of(torch.arange(8)).tolist() == [2, 6]


def test_replays_follow_each_batch_with_as_many_old_exemplars():
    method = Planned(lambda method, _: [Phase("", ONCE, method.recording, Data.NEW, replays=2)])
    method.grow(FIRST)
    method.exemplars = [torch.tensor([0, 3]), torch.tensor([5, 6])]
    task = Task(2, (4, 4, 6))
    assert learn(method, task) == planned_images(method, task, ONE_EPOCH) == 18

    for batch in method.batches:
        new, *replayed = (set(ids.tolist()) for ids in batch.ids.chunk(3))
        assert new <= set(range(8, 14))
        assert all(ids <= {0, 3, 5, 6} and len(ids) == len(new) for ids in replayed)


def test_the_optimiser_steps_by_the_gradient_that_after_backward_leaves():
    def entries(method, task):
        objective = method.recording(task, after_backward=lambda: method.weight.grad.mul_(3))
        return [Phase("", ONCE, lambda _: objective)]

    method = Planned(entries)
    learn(method, FIRST)
    assert method.weight.item() == -2 * 0.5 * 3


@pytest.mark.parametrize("name", OPTIMISERS)
def test_each_of_torchs_optimisers_descends(name):
    schedule = Schedule(epochs=1, optimiser=name.upper(), lr=0.5)
    method = Planned(lambda method, _: [Phase("", schedule, method.recording)])
    learn(method, FIRST)
    assert method.weight.item() < 0


def test_an_objective_can_build_its_own_optimiser():
    def ascending(groups):
        return torch.optim.SGD(groups, maximize=True)

    method = Planned(
        lambda method, task: [
            Phase("", ONCE, lambda _: method.recording(task, optimiser=ascending))
        ]
    )
    learn(method, FIRST)
    assert method.weight.item() == 2 * 0.5


def test_an_unknown_optimiser_is_refused_with_the_choices():
    with pytest.raises(InputError, match="adamax"):
        new_method("replay", **{"first.optimiser": "adan"})


def test_the_products_of_an_image_step_and_after_backward_are_counted():
    def own_pass(batches):
        for batch in batches:
            batch.images.flatten(1) @ torch.ones(768, 5)
        torch.ones(7, 7) @ torch.ones(7, 7)

    def entries(method, task):
        objective = method.recording(task, after_backward=lambda: torch.eye(3) @ torch.eye(3))
        return [ImageStep("", own_pass, flops=lambda: 1), Phase("", ONCE, lambda _: objective)]

    method = Planned(entries)
    loader = noise_loader(FIRST.image_counts)
    costs = count_task_flops(method, FIRST, loader)
    cache = FrozenCache(ONE_EPOCH, loader)
    work = run_plan(method, FIRST, ONE_EPOCH, loader, cache, CountingProgress())
    assert total_flops(costs, work) == 8 * 2 * 768 * 5 + 2 * 7**3 + 1 + 2 * 2 * 3**3


def test_the_help_of_a_method_leaves_out_torchs_members():
    text = pydoc.render_doc(Method, renderer=pydoc.plaintext)
    assert "herding(" in text
    assert "register_forward_hook" not in text
    assert len(text.splitlines()) < 250
