"""Each method through a run: evaluation, FLOP counting and ONNX export."""

import pytest

import recil
from recil.config.presets import BUILT_IN_METHODS
from recil.training.method_lookup import find_method
from tests.support.runs import interrupted_run, own_flags, series, small_run, weights

# How many backbones are deployed after each task, if not one. Task 3 is a joint update.
BACKBONES_BY_TASK = {"der": [1, 2, 3, 1, 2], "pod-aanet": [1, 2, 2, 1, 2]}
# These grow by a part of a backbone, or by a pass through the same one.
OTHERWISE_GROWING = ("memo", "ease")


@pytest.mark.parametrize("name", BUILT_IN_METHODS)
@pytest.mark.slow
def test_the_deployed_model_has_the_expected_number_of_backbones(name, photos):
    run = small_run(photos, [1, 2, 1, 1, 1], method=name, joint_update=3)
    for key in ("flops/inference", "model/onnx_mb"):
        sizes = series(run, key)
        if name in OTHERWISE_GROWING:
            assert sizes[2] > 1.05 * sizes[1] > 1.1 * sizes[0]
            assert sizes[1] > 1.05 * sizes[3]
            assert sizes[4] == pytest.approx(sizes[1], rel=0.02)
        else:
            backbones = [round(size / sizes[0]) for size in sizes]
            assert backbones == BACKBONES_BY_TASK.get(name, [1] * 5)
    assert own_flags(run) == []
    scores_a_teacher = None not in series(run, "accuracy/teacher")
    assert scores_a_teacher == (name == "foster")
    if name == "icarl":
        assert series(run, "accuracy/top1") == series(run, "accuracy/nme")


@pytest.mark.parametrize("name", BUILT_IN_METHODS)
@pytest.mark.rehearses
@pytest.mark.slow
def test_stopped_in_a_later_task_and_resumed_it_repeats_an_unbroken_run(name, photos):
    options = {"method": name, "epoch_scale": 0.01, "unknown": True}
    unbroken = small_run(photos, [2, 2, 2], **options)
    interrupted_run(photos, [2, 2, 2], at_task=2, **options)
    resumed = recil.resume("run")

    assert weights(resumed) == weights(unbroken)
    for key in ("accuracy/top1", "flops/train", "memory/total_mb"):
        assert series(resumed, key) == series(unbroken, key)
    assert own_flags(resumed) == []


@pytest.mark.parametrize(
    ("name", "backbone"),
    [
        ("podnet", "timm:test_vit"),
        ("der", "timm:test_efficientnet"),
        ("foster", "timm:test_convnext"),
        ("pod-aanet", "resnet32"),
    ],
)
@pytest.mark.slow
def test_other_backbones(name, backbone, photos):
    run = small_run(photos, [2, 1], method=name, backbone=backbone, image_size=32, epoch_scale=0.01)
    assert own_flags(run) == []
    assert min(series(run, "flops/train")) > 8 * max(series(run, "flops/inference"))


@pytest.mark.parametrize("name", ["podnet", "der", "foster", "pod-aanet"])
@pytest.mark.slow
def test_the_practical_settings_learn_one_class_tasks_around_a_joint_update(name, photos):
    settings = find_method(name).Practical().model_dump()
    options = {"method": name, "method_settings": settings, "augment": "shift", "joint_update": 2}
    run = small_run(photos, [2, 1, 1, 1], epoch_scale=0.1, **options)
    assert series(run, "accuracy/top1")[-1] >= 80
