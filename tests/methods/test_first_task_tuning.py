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

FROZEN = ["simplecil", "ranpac", "layer-lda"]
SMALL_HEADS = {"ranpac": {"random_features": 20}}


def small_vit():
    return build_backbone("timm:test_vit", False, 16)


@torch.no_grad()
def test_an_adapter_adds_a_tenth_of_its_branch_of_the_tokens_before_the_mlps_norm():
    backbone, tokens = small_vit().eval(), torch.randn(2, 5, 64)
    plain = deepcopy(backbone.model.blocks[0])
    add_adapters(backbone)
    backbone = deepcopy(backbone).eval()  # a copy's hooks must lead to the copy's adapters
    block, (down, _, _, up) = backbone.model.blocks[0], backbone.adapters[0].branch
    torch.testing.assert_close(block(tokens), plain(tokens))

    up.weight.normal_()
    attended = tokens + plain.attn(plain.norm1(tokens))
    torch.testing.assert_close(block(tokens), plain(tokens) + 0.1 * up(down(attended).relu()))


@pytest.mark.parametrize("name", FROZEN)
def test_a_transformer_tunes_its_adapters_alone_and_in_the_first_task_alone(name):
    method = new_method(name, backbone=small_vit, tune=True, **SMALL_HEADS.get(name, {}))
    backbone = method.network.backbone
    before = snapshot(backbone)
    assert learn(method, Task(0, (4, 4))) == 8
    assert {"adapters" in key for key in changed(before, backbone)} == {True}
    assert not [key for key in method.state() if "attn" in key]

    before = snapshot(backbone)
    assert learn(method, Task(2, (4, 4, 4))) == 0
    assert not changed(before, backbone)


def test_a_convolutional_network_is_tuned_whole_unless_there_is_one_class():
    for counts, is_tuned in (((4, 4), True), ((4,), False)):
        method = new_method("simplecil", tune=True)
        before = snapshot(method.network.backbone)
        learn(method, Task(0, counts))
        weights = dict(method.network.backbone.named_parameters()).keys()  # statistics are frozen
        assert changed(before, method.network.backbone) == (weights if is_tuned else set())


def test_a_joint_update_tunes_again_and_is_scored_on_the_new_features(photos):
    own = {"tune": True, "full_tuning.lr": 0.01}
    run = small_run(photos, [2, 2, 2], method="layer-lda", joint_update=2, method_settings=own)
    assert [len(task.phases) for task in run.results.tasks] == [1, 0, 1]
    assert series(run, "accuracy/top1") == [100] * 3
    for stored in load_answers(run.answers_file(2), "validation"):
        (exported,) = recil.predict(run.folder, photos / stored.file)
        assert exported.top[0].score == pytest.approx(stored.score, abs=1e-3)


@pytest.mark.slow
def test_tuned_adapters_are_resumed_and_exported(photos, tmp_path):
    save_dinov2(tmp_path / "weights")
    options = {"method": "ranpac", "backbone": "./weights"}
    options["method_settings"] = {"tune": True, "random_features": 50, "adapter_tuning.lr": 0.1}
    resumed = recil.resume(interrupted_run(photos, [3, 1], at_task=1, **options).folder)
    assert weights(resumed) == weights(small_run(photos, [3, 1], **options))
    assert own_flags(resumed) == []  # one would say that the exported model differs
