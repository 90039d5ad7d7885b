"""Memory in bytes, one budget for all methods, and the ways to choose exemplars."""

import shutil
from pathlib import Path

import pytest
import torch

import recil
from recil.config.resolve import resolve_settings
from recil.errors import InputError
from recil.learning.exemplars import pick_from_clusters
from recil.models.resnet import tiny
from recil.runner.pipelines import start_run
from recil.training.selection import selection_for
from tests.support.learning import tiny_vit
from tests.support.runs import SMALL, backbone_options, own_flags, series, small_run

BACKBONE_BYTES = sum(tensor.nbytes for tensor in tiny().state_dict().values())
PHOTO_BYTES = 16 * 16 * 3


def head_bytes(width, classes):
    return 4 * (width + 1) * classes


@pytest.mark.parametrize(
    ("method", "expected_bytes"),
    [
        ("wa", BACKBONE_BYTES + head_bytes(64, 4) + 4 * 3 * PHOTO_BYTES),  # without its teacher
        ("der", 2 * BACKBONE_BYTES + head_bytes(128, 4) + 4 * 3 * PHOTO_BYTES),
        ("joint", BACKBONE_BYTES + head_bytes(64, 4) + 4 * 8 * PHOTO_BYTES),
    ],
)
def test_memory_is_the_model_and_the_photos_that_are_needed_again(method, expected_bytes, photos):
    run = small_run(photos, [2, 2], method=method, epoch_scale=0.001)
    assert series(run, "memory/total_mb")[-1] == pytest.approx(expected_bytes / 1e6)


def test_under_one_budget_a_larger_model_gets_fewer_exemplars(photos):
    budget_mb = (2 * BACKBONE_BYTES + head_bytes(128, 4) + 9.5 * PHOTO_BYTES) / 1e6
    options = {"memory_mb": budget_mb, "memory_per_class": None, "epoch_scale": 0.001}
    der = small_run(photos, [2, 2], method="der", **options)
    replay = small_run(photos, [2, 2], method="replay", **options)
    assert series(der, "memory/exemplars") == [8, 8]
    assert series(replay, "memory/exemplars") == [16, 32]
    assert own_flags(der) == []

    with pytest.raises(InputError, match=r"der needs [\d.]+ MB, with one exemplar of each class"):
        small_run(photos, [2, 2, 2], method="der", **options)


def test_what_a_method_stores_in_its_steps_is_flagged_if_it_breaks_the_budget(photos):
    options = {"memory_mb": 1.5 * BACKBONE_BYTES / 1e6, "memory_per_class": None}
    run = small_run(photos, [2], method="ewc", epoch_scale=0.001, **options)
    assert own_flags(run) == ["the method holds more than --memory-mb"]


def test_two_budgets_are_refused(photos):
    with pytest.raises(InputError, match="two exemplar budgets"):
        small_run(photos, [2], memory_mb=5)


def test_clusters_give_the_photo_nearest_to_each_centre_the_largest_cluster_first():
    points = torch.tensor([100.0, 0, 1, 2, 50, 51, 52, 53, 54])[:, None].repeat(1, 40)
    assert pick_from_clusters(points, quota=3).tolist() == [6, 2, 0]


def test_copies_of_a_photo_fill_the_quota_without_repeating_one():
    assert sorted(pick_from_clusters(torch.ones(3, 4), quota=5).tolist()) == [0, 1, 2]


@pytest.fixture
def small_dino(monkeypatch):
    dino = tiny_vit()
    monkeypatch.setattr("recil.training.selection.build_backbone", lambda *_, **__: dino)
    return dino


def test_dino_gets_the_photos_under_its_own_normalisation(small_dino):
    small_dino.mean = (0.1, 0.2, 0.3)
    small_dino.std = (0.5, 0.6, 0.7)
    run_backbone = tiny()
    colours = torch.rand(2, 3, 16, 16)

    def normalised(backbone):
        mean, std = torch.tensor([backbone.mean, backbone.std])[:, :, None, None]
        return (colours - mean) / std

    adapted = selection_for("clusters", run_backbone, torch.device("cpu")).backbone()
    expected = small_dino(normalised(small_dino)).pooled
    torch.testing.assert_close(adapted(normalised(run_backbone)).pooled, expected)


@pytest.mark.rehearses
def test_each_selection_is_charged_the_passes_of_its_own_network(photos, small_dino):
    flops = {}
    for name in ("random", "herding", "clusters"):
        options = {"exemplars": name, "method_settings": "frozen_stages=2", "epoch_scale": 0.001}
        run = small_run(photos, [2], method="replay", **options)
        assert series(run, "memory/exemplars") == [6]
        (flops[name],) = series(run, "flops/train")
    # For 16 photos: 5 tokens through 4 blocks, each with 10 matrices of 16 × 16 or more.
    assert flops["clusters"] - flops["random"] > 16 * 2 * 5 * 4 * 10 * 16**2
    assert flops["herding"] > flops["random"]


def test_a_joint_update_makes_room_under_the_budget(photos):
    data = shutil.copytree(photos, "data", ignore=shutil.ignore_patterns("[e-f]"))
    options = {"memory_mb": 2.5 * BACKBONE_BYTES / 1e6, "memory_per_class": None}
    small_run(data, [2, 2], method="der", epoch_scale=0.001, out="run", **options)
    shutil.copytree(photos / "e", "data/e")
    with pytest.raises(InputError, match="--joint-update"):
        recil.update("run", settle_seconds=0)
    recil.update("run", joint_update="now", gate=False, settle_seconds=0)
    assert recil.explain("run", count=1).photos


def test_a_shared_first_task_is_charged_its_frozen_passes(photos):
    given = SMALL | backbone_options("l2p") | {"data": photos, "method": "l2p", "increments": "2"}
    settings = resolve_settings("custom", given)
    Path("shared").mkdir()
    first, second = (start_run(settings, shared_folder=Path("shared")) for _ in range(2))
    assert second.results.tasks[0].shared_with == first.results.name
    assert series(second, "flops/train") == series(first, "flops/train")
