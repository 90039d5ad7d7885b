from dataclasses import replace

import pytest
import torch

import recil
from recil.experiments.flop_count import count_task_flops, total_flops
from recil.learning.task import Task
from recil.models.flops import spent_flops
from recil.models.freezing import FrozenParameter, freeze_stages
from recil.models.resnet import ResNet, tiny
from recil.models.timm_backbone import TimmBackbone
from recil.training.execute import run_plan
from recil.training.frozen_cache import FrozenCache
from tests.support.learning import (
    FAST,
    ONE_EPOCH,
    CountingProgress,
    new_method,
    noise_loader,
    snapshot,
)
from tests.support.runs import interrupted_run, own_flags, series, small_run, weights

TASKS = [Task(0, (6, 6)), Task(2, (6, 6, 6)), Task(3, (6, 6, 6, 6))]
EARLY_LAYERS = ("conv1.", "bn1.", "layer1.", "layer2.")


def pretrained():
    backbone = tiny()
    backbone.pretrained = True
    return backbone


class Learner:
    """A method with two frozen stages, and what it needs to learn `TASKS`."""

    def __init__(self, name, training):
        self.method = new_method(name, backbone=pretrained, frozen_stages=2)
        self.loader = noise_loader(TASKS[-1].image_counts)
        self._training = training
        self._cache = FrozenCache(training, self.loader, self.method.early_stages)
        self._cache.fill_size = 8  # so that these few images are not mostly padding
        self.work = []

    def learn(self, task):
        torch.manual_seed(1)
        self.work = run_plan(
            self.method, task, self._training, self.loader, self._cache, CountingProgress()
        )

    def spent_flops_of(self, task):
        return spent_flops(lambda: self.learn(task))


@pytest.mark.parametrize("name", ["podnet", "replay", "der", "foster", "pod-aanet", "icarl"])
def test_early_stages_keep_their_weights_and_statistics_and_the_rest_trains(name):
    torch.manual_seed(0)
    initial = snapshot(tiny())
    learner = Learner(name, replace(ONE_EPOCH, engine=FAST))
    for task in TASKS:
        costs = count_task_flops(learner.method, task, learner.loader)
        spent = learner.spent_flops_of(task)
        assert total_flops(costs, learner.work) == pytest.approx(spent, rel=0.02)

    resnets = [module for module in learner.method.network.modules() if isinstance(module, ResNet)]
    assert resnets
    for resnet in resnets:
        state = resnet.state_dict()
        kept = {key for key in initial if key in state and torch.equal(state[key], initial[key])}
        assert kept == {key for key in initial if key.startswith(EARLY_LAYERS)}


@pytest.mark.parametrize("name", ["podnet", "der"])
def test_the_cache_changes_the_cost_and_not_the_weights(name):
    training = replace(ONE_EPOCH, epoch_scale=0.025, lr=1e-3, engine=FAST)
    cached = Learner(name, training)
    uncached = Learner(name, replace(training, engine=replace(FAST, cache_bytes=0)))

    *earlier_tasks, last_task = TASKS
    for task in earlier_tasks:
        cached.learn(task)
        uncached.learn(task)
    assert cached.spent_flops_of(last_task) < 0.8 * uncached.spent_flops_of(last_task)
    torch.testing.assert_close(cached.method.state(), uncached.method.state(), atol=2e-3, rtol=1e-2)


@pytest.mark.slow
def test_a_run_is_resumed_exactly_and_exported_whole(photos):
    options = {"method": "podnet", "method_settings": "frozen_stages=2", "unknown": True}
    whole = small_run(photos, [2, 2, 2], **options)
    interrupted = interrupted_run(photos, [2, 2, 2], at_task=2, **options)
    resumed = recil.resume(interrupted.folder)
    assert weights(resumed) == weights(whole)
    assert series(resumed, "flops/train") == series(whole, "flops/train")
    assert own_flags(resumed) == []


def test_any_backbone_can_be_frozen_though_only_a_resnet_is_split():
    backbone = TimmBackbone("test_resnet", pretrained=False, size_px=32)
    assert freeze_stages(backbone, 2) is None
    frozen_layers = {
        name.split(".")[1]
        for name, parameter in backbone.named_parameters()
        if isinstance(parameter, FrozenParameter)
    }
    assert frozen_layers == {"conv1", "bn1", "layer1", "layer2"}


def test_freezing_every_stage_is_refused_at_the_start(photos, tmp_path):
    with pytest.raises(recil.InputError, match="leaves nothing to train"):
        small_run(photos, [2], method_settings="frozen_stages=4", out="run")
    assert not (tmp_path / "run").exists()
