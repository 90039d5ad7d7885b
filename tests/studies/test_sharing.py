"""Cells that begin with the same training do it once, and nothing else changes."""

import pytest

import recil
from tests.support.fake_plug import FakePlug
from tests.support.runs import SMALL, series, weights

pytestmark = pytest.mark.slow

JOULES_PER_KWH = 3.6e6
IDLE_W = 50


def runs_of_sweep(photos, out, **options):
    sweep = recil.sweep(**{**SMALL, "data": photos, "increments": "3,3", "out": out, **options})
    assert not sweep.faults
    return sweep.runs


def shared_with(run):
    return run.results.tasks[0].shared_with


def test_sharing_changes_no_weight_and_no_count_of_flops(photos):
    options = {
        "method": "replay,icarl,wa,der,joint",
        "augment": "shift",
        "method_settings": "frozen_stages=1",
    }
    shared_runs = runs_of_sweep(photos, "shared", share=True, **options)
    separate_runs = runs_of_sweep(photos, "separate", share=False, **options)

    first, *later = shared_runs
    assert shared_with(first) is None
    assert [shared_with(run) for run in later] == [first.results.name] * 4
    assert not any(shared_with(run) for run in separate_runs)
    for shared, separate in zip(shared_runs, separate_runs, strict=True):
        assert weights(shared) == weights(separate)
        assert series(shared, "accuracy/top1") == series(separate, "accuracy/top1")
        assert series(shared, "flops/train") == series(separate, "flops/train")


def test_only_the_same_training_is_shared_and_each_cell_is_charged_for_it(photos):
    with FakePlug(2) as plug:
        options = {"meter": plug.url, "baseline_watts": IDLE_W, "epoch_scale": 0.2}
        all_runs = runs_of_sweep(photos, "sweep", method="replay,podnet,wa", seed=[1, 2], **options)
    runs = {(run.results.settings["method"], run.results.settings["seed"]): run for run in all_runs}

    for seed in (1, 2):
        assert shared_with(runs["replay", seed]) is None
        assert shared_with(runs["podnet", seed]) is None
        assert shared_with(runs["wa", seed]) == runs["replay", seed].results.name

    trained = runs["replay", 1].results.tasks[0].metrics
    charged = runs["wa", 1].results.tasks[0].metrics
    assert 0.5 * trained["time/train_s"] < charged["time/shared_s"] < charged["time/train_s"]
    net_w = plug.watts(0) - IDLE_W
    net_joules = charged["energy/net_kwh"] * JOULES_PER_KWH
    shared_joules = charged["energy/shared_kwh"] * JOULES_PER_KWH
    assert net_joules == pytest.approx(net_w * charged["time/train_s"], rel=0.05)
    assert shared_joules == pytest.approx(net_w * charged["time/shared_s"], rel=0.05)
