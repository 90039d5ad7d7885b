from copy import deepcopy

import pytest
import torch

import recil
from recil.learning import Task
from recil.models.adapters import add_adapters
from recil.models.build import build_backbone
from recil.runs.answers import load_answers
from tests.support.learning import changed, learn, new_method, snapshot
from tests.support.runs import interrupted_run, own_flags, series, small_run, weights
from tests.support.weights import save_dinov2


def small_vit():
    return build_backbone("timm:test_vit", pretrained=False, size_px=16)


@torch.no_grad()
def test_an_adapter_adds_a_tenth_of_its_branch_of_the_tokens_before_the_mlps_norm():
    backbone = small_vit().eval()
    plain_block = deepcopy(backbone.model.blocks[0])
    add_adapters(backbone)
    backbone = deepcopy(backbone).eval()  # a copy's hooks must lead to the copy's adapters
    block = backbone.model.blocks[0]
    tokens = torch.randn(2, 5, 64)
    torch.testing.assert_close(block(tokens), plain_block(tokens))

    down, _, _, up = backbone.adapters[0].branch
    up.weight.normal_()
    attended = tokens + plain_block.attn(plain_block.norm1(tokens))
    torch.testing.assert_close(block(tokens), plain_block(tokens) + 0.1 * up(down(attended).relu()))


@pytest.mark.parametrize(
    ("name", "settings"),
    [("simplecil", {}), ("ranpac", {"random_features": 20}), ("layer-lda", {})],
)
def test_a_transformer_tunes_only_its_adapters_and_only_in_the_first_task(name, settings):
    method = new_method(name, backbone=small_vit, tune=True, **settings)
    backbone = method.network.backbone
    before = snapshot(backbone)
    assert learn(method, Task(0, (4, 4))) == 8
    tuned = changed(before, backbone)
    assert tuned
    assert all("adapters" in key for key in tuned)
    assert not any("attn" in key for key in method.state())

    before = snapshot(backbone)
    assert learn(method, Task(2, (4, 4, 4))) == 0
    assert not changed(before, backbone)


def test_a_convolutional_network_has_all_its_weights_tuned_and_keeps_its_statistics():
    method = new_method("simplecil", tune=True)
    backbone = method.network.backbone
    before = snapshot(backbone)
    learn(method, Task(0, (4, 4)))
    assert changed(before, backbone) == {name for name, _ in backbone.named_parameters()}


def test_a_single_class_tunes_nothing():
    method = new_method("simplecil", tune=True)
    before = snapshot(method.network.backbone)
    learn(method, Task(0, (4,)))
    assert not changed(before, method.network.backbone)


def test_a_joint_update_tunes_again_and_is_scored_on_the_new_features(photos):
    tuning = {"tune": True, "full_tuning.lr": 0.01}
    run = small_run(photos, [2, 2, 2], method="layer-lda", joint_update=2, method_settings=tuning)
    assert [len(task.phases) for task in run.results.tasks] == [1, 0, 1]
    assert series(run, "accuracy/top1") == [100] * 3

    answers = load_answers(run.answers_file(2), "validation")
    assert answers
    files = [photos / answer.file for answer in answers]
    predictions = recil.predict(run.folder, *files)
    for answer, prediction in zip(answers, predictions, strict=True):
        assert prediction.top[0].score == pytest.approx(answer.score, abs=1e-3)


@pytest.mark.slow
def test_tuned_adapters_are_resumed_and_exported(photos, tmp_path):
    save_dinov2(tmp_path / "weights")
    options = {
        "method": "ranpac",
        "backbone": "./weights",
        "method_settings": {"tune": True, "random_features": 50, "adapter_tuning.lr": 0.1},
    }
    interrupted = interrupted_run(photos, [3, 1], at_task=1, **options)
    resumed = recil.resume(interrupted.folder)
    assert weights(resumed) == weights(small_run(photos, [3, 1], **options))
    assert own_flags(resumed) == []  # a flag would say that the exported model differs
