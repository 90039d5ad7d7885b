from dataclasses import replace

import pytest
import torch

import recil
from recil.experiments.flop_count import count_task_flops, total_flops
from recil.learning.task import Task
from recil.models.flops import spent_flops
from recil.models.freezing import FrozenParameter, freeze_stages
from recil.models.resnet import tiny
from recil.models.timm_backbone import TimmBackbone
from recil.training.execute import learn_task
from recil.training.frozen_cache import FrozenCache
from tests.support.learning import FAST, ONE_EPOCH, Tally, new_method, noise_loader, snapshot
from tests.support.runs import interrupted_run, own_flags, series, small_run, weights

TASKS = Task(0, (6, 6)), Task(2, (6, 6, 6)), Task(3, (6, 6, 6, 6))
TRAINED = ["podnet", "replay", "der", "foster", "pod-aanet", "icarl"]
EARLY = ("conv1.", "bn1.", "layer1.", "layer2.")


def pretrained():
    backbone = tiny()
    backbone.pretrained = True
    return backbone


def learned(name, training, size_px=16):
    """Return the method, and each task's counted and spent FLOPs."""
    method = new_method(name, backbone=pretrained, frozen_stages=2)
    loader, flops = noise_loader(TASKS[-1].image_counts, size_px), []
    cache = FrozenCache(training, loader, method.early_stages)
    for task in TASKS:
        costs, done = count_task_flops(method, task, loader), []
        torch.manual_seed(1)
        spent = spent_flops(
            lambda task=task, done=done: done.extend(
                learn_task(method, task, training, loader, cache, Tally())
            )
        )
        flops.append((total_flops(costs, done), spent))
    return method, flops


@pytest.mark.parametrize("name", TRAINED)
def test_early_stages_keep_their_weights_and_statistics_and_the_rest_trains(name):
    torch.manual_seed(0)
    initial = snapshot(tiny())
    method, flops = learned(name, replace(ONE_EPOCH, engine=FAST))
    for backbone in (one for one in method.network.modules() if isinstance(one, type(tiny()))):
        state = backbone.state_dict()
        kept = {key for key in initial if key in state and torch.equal(state[key], initial[key])}
        assert kept == {key for key in initial if key.startswith(EARLY)}
    for counted, spent in flops:
        assert counted == pytest.approx(spent, rel=0.02)


@pytest.mark.parametrize("name", ["podnet", "der"])
def test_the_cache_changes_the_cost_and_not_the_weights(name):
    training = replace(ONE_EPOCH, epoch_scale=0.025, lr=1e-3, engine=FAST)
    cached, cached_flops = learned(name, training, size_px=96)
    uncached, flops = learned(name, replace(training, engine=replace(FAST, cache_bytes=0)), 96)
    torch.testing.assert_close(cached.state(), uncached.state(), atol=2e-3, rtol=1e-2)
    assert cached_flops[-1][1] < 0.8 * flops[-1][1]


def test_a_run_is_resumed_exactly_and_exported_whole(photos):
    options = {"method": "podnet", "method_settings": "frozen_stages=2", "unknown": True}
    whole = small_run(photos, [2, 2, 2], **options)
    resumed = recil.resume(interrupted_run(photos, [2, 2, 2], at_task=2, **options).folder)
    assert weights(resumed) == weights(whole)
    assert series(resumed, "flops/train") == series(whole, "flops/train")
    assert own_flags(resumed) == []


def test_any_backbone_can_be_frozen_though_only_a_resnet_is_split():
    backbone = TimmBackbone("test_resnet", pretrained=False, size_px=32)
    assert freeze_stages(backbone, 2) is None
    frozen = {
        name.split(".")[1]
        for name, parameter in backbone.named_parameters()
        if isinstance(parameter, FrozenParameter)
    }
    assert frozen == {"conv1", "bn1", "layer1", "layer2"}


def test_freezing_every_stage_is_refused_at_the_start(photos, tmp_path):
    with pytest.raises(recil.InputError, match="leaves nothing to train"):
        small_run(photos, [2], method_settings="frozen_stages=4", out="run")
    assert not (tmp_path / "run").exists()
