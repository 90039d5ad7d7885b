"""Cells that begin with the same training do it once, and nothing else changes."""

import pytest

import recil
from tests.support.fake_plug import FakePlug
from tests.support.runs import SMALL, series, weights

METHODS = "replay,icarl,wa,der,joint"


def swept(photos, out, **options):
    sweep = recil.sweep(**SMALL | {"data": photos, "increments": "3,3", "out": out} | options)
    assert not sweep.faults
    return sweep.runs


@pytest.mark.slow
def test_sharing_changes_no_weight_and_no_count_of_flops(photos):
    options = {"method": METHODS, "augment": "shift", "method_settings": "frozen_stages=1"}
    shared, alone = (swept(photos, str(share), share=share, **options) for share in (True, False))
    first = shared[0].results.name
    assert [run.results.tasks[0].shared_with for run in shared] == [None] + [first] * 4
    assert not any(run.results.tasks[0].shared_with for run in alone)
    for one, other in zip(shared, alone, strict=True):
        assert weights(one) == weights(other)
        for key in ("accuracy/top1", "flops/train"):
            assert series(one, key) == series(other, key)


@pytest.mark.slow
def test_only_the_same_training_is_shared_and_each_cell_is_charged_for_it(photos):
    with FakePlug(2) as plug:
        metered = {"meter": plug.url, "baseline_watts": 50, "epoch_scale": 0.2}
        runs = swept(photos, "sweep", method="replay,podnet,wa", seed=[1, 2], **metered)
    tasks = {
        (one.results.typed_settings.method, one.results.typed_settings.seed): one.results
        for one in runs
    }
    assert {
        key: one.tasks[0].shared_with for key, one in tasks.items() if one.tasks[0].shared_with
    } == {("wa", seed): tasks["replay", seed].name for seed in (1, 2)}
    own, taken = (tasks[method, 1].tasks[0].metrics for method in ("replay", "wa"))
    assert 0.5 * own["time/train_s"] < taken["time/shared_s"] < taken["time/train_s"]
    net_w = plug.watts(0) - 50
    for time_s, kwh in (("train_s", "net_kwh"), ("shared_s", "shared_kwh")):
        joules = taken[f"energy/{kwh}"] * 3.6e6
        assert joules == pytest.approx(net_w * taken[f"time/{time_s}"], rel=0.05)
