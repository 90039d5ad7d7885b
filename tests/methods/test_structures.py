"""What each method freezes, copies and deploys."""

import pytest
import torch
import torch.nn.functional as F

from recil.errors import InputError
from recil.experiments.flop_count import count_task_flops
from recil.learning import ClassFeatures, Task
from recil.learning.imprinting import rebalance_linear
from recil.models.build import build_backbone
from recil.models.resnet import resnet18
from recil.training.execute import phases_of
from recil.training.loop import prepare_modules
from tests.support.learning import changed, learn, new_method, noise_loader, snapshot

TASKS = [Task(0, (6, 6)), Task(2, (6, 6, 6)), Task(3, (6, 6, 6, 6))]


def after(name, task_count, **changes):
    """Return a method that has learned the first `task_count` of `TASKS`."""
    method = new_method(name, **changes)
    for task in TASKS[:task_count]:
        learn(method, task)
    return method


def test_der_copies_its_newest_branch_and_freezes_the_older_ones():
    method = after("der", 2)
    before = [snapshot(branch) for branch in method.branches]
    learn(method, TASKS[2])
    first, second, third = method.network.backbone.branches
    assert not changed(before[0], first)
    assert not changed(before[1], second)
    assert changed(before[1], third) == before[1].keys()
    assert method.network.head.weight.shape == (4, 3 * first.width)

    method.grow(Task(4, (6,) * 5))
    assert not changed(snapshot(third), method.branches[3])


@pytest.mark.parametrize("name", ["der", "wa"])
def test_new_and_old_rows_end_equally_long(name):
    lengths = after(name, 2).network.head.weight.norm(dim=1)
    assert lengths[2].item() == pytest.approx(lengths[:2].mean().item())


def test_fosters_teacher_keeps_the_old_branch_and_its_student_is_deployed():
    method = after("foster", 2)
    old = snapshot(method.network.backbone)
    learn(method, TASKS[2])
    frozen, boosting = method.also_evaluated()["teacher"].backbone.branches
    assert not changed(old, frozen)
    assert changed(old, boosting) == old.keys()
    assert changed(old, method.network.backbone) == old.keys()
    assert method.network.backbone.state_dict().keys() == old.keys()


def test_pod_aanets_stable_branch_trains_all_but_its_kernels():
    method = after("pod-aanet", 2)
    before = snapshot(method.network.backbone)
    learn(method, TASKS[2])
    fixed = before.keys() - changed(before, method.network.backbone)
    assert len(fixed) == 1 + 8 + 3  # the stem, the blocks and the shortcuts
    assert all(name.startswith("stable.") and name.endswith(".original") for name in fixed)
    assert before.keys() == method.network.backbone.state_dict().keys()


def test_pod_aanets_branches_start_as_the_first_tasks_network():
    method = after("pod-aanet", 1).eval()
    images = torch.randn(2, 3, 16, 16)
    single = method.network.backbone(images)
    assert all(feature_map.min() < 0 for feature_map in single.maps[1:])
    method.grow(TASKS[1])
    torch.testing.assert_close(method.network.backbone(images), single)
    assert method.head.scale == 1


def test_pod_aanet_fine_tunes_all_proxies_and_nothing_else():
    method = after("pod-aanet", 2)
    fine_tuning = phases_of(method, TASKS[1])[-1]
    prepare_modules(method, fine_tuning.bind(TASKS[1]))
    trained = [name for name, weight in method.network.named_parameters() if weight.requires_grad]
    assert trained == ["head.proxies.0", "head.proxies.1"]
    assert method.network.backbone.stable.bn1.training
    assert fine_tuning.schedule.rate(19, main_lr=1) == 0.05


@pytest.mark.parametrize(("small_stem", "side"), [(True, 16), (False, 8)])
def test_pod_aanets_stem(small_stem, side):
    method = new_method("pod-aanet", backbone=resnet18, small_stem=small_stem)
    assert method.network.backbone(torch.ones(2, 3, 32, 32)).maps[0].shape[2:] == (side, side)


def test_pod_aanet_refuses_other_backbones():
    with pytest.raises(InputError, match="--backbone resnet18"):
        new_method(
            "pod-aanet",
            backbone=lambda: build_backbone("timm:resnet10t", pretrained=False, size_px=32),
        )


def test_ders_cost_per_training_image_grows_by_a_forward_pass_each_task():
    method = new_method("der")
    loader = noise_loader(TASKS[-1].image_counts)
    *_, first_herding = count_task_flops(method, TASKS[0], loader)
    forward_flops = first_herding.flops_per_image

    step_flops = []
    for task in TASKS:
        training, *_ = count_task_flops(method, task, loader)
        step_flops.append(training.flops_per_image + sum(training.frozen_flops_per_image.values()))
        method.grow(task)

    first, second, third = step_flops
    assert second - first == pytest.approx(forward_flops, rel=0.01)
    assert third - second == pytest.approx(forward_flops, rel=0.01)


def rebalanced_directions(pooled_by_class):
    """Return the directions of a rebalanced head's rows, by a direct solve in fp64."""
    unit_by_class = [F.normalize(pooled.double()) for pooled in pooled_by_class]
    means = torch.stack([features.mean(0) for features in unit_by_class])
    residuals = torch.cat([features - features.mean(0) for features in unit_by_class])
    scatter = residuals.T @ residuals
    shrunk = scatter + 5 * scatter.diag().mean() * torch.eye(len(scatter))
    rows = torch.linalg.solve(shrunk, means.T).T

    # Take out of each row what responds to the mean of all classes.
    shared_row = rows.mean(0)
    overall_mean = means.mean(0)
    shares = rows @ overall_mean / (shared_row @ overall_mean)
    return rows - shares[:, None] * shared_row


@pytest.mark.parametrize("name", ["der", "foster"])
def test_a_rebalanced_head_fits_the_features_as_the_task_leaves_them(name):
    method = after(name, 1, rebalance=True)
    loader = noise_loader(TASKS[1].image_counts)
    ids_by_class = [*method.exemplars, loader.ids_of(range(2, 3))]
    learn(method, TASKS[1])

    for network in (method.network, *method.also_evaluated().values()):
        pooled_by_class = [loader.pooled(network.backbone, ids) for ids in ids_by_class]
        cosines = F.cosine_similarity(network.head.weight, rebalanced_directions(pooled_by_class))
        assert cosines.tolist() == pytest.approx([1] * 3, abs=1e-3)


def test_a_rebalanced_head_does_not_expect_photos_to_be_as_long_as_memorised_exemplars():
    features = 1 + torch.eye(3)  # each class has one entry of its own
    head = torch.nn.Linear(3, 3)
    with torch.no_grad():
        rebalance_linear(head, [3 * features[[0, 0]], 3 * features[[1, 1]], features[[2, 2]]])
    assert head(features).argmax(1).tolist() == [0, 1, 2]


@pytest.mark.parametrize("name", ["podnet", "pod-aanet"])
def test_rebalanced_proxies_ignore_what_all_classes_share(name):
    method = after(name, 2, rebalance=True, proxies_per_class=1)
    features = 1 + torch.eye(64)[:3]  # each class has one entry of its own
    classes = [ClassFeatures(ids=None, pooled=row.repeat(2, 1)) for row in features]
    with torch.no_grad():
        method.imprinting(TASKS[1]).run(classes)

    proxies = torch.cat(list(method.head.proxies))
    assert (proxies @ features.mean(0)).tolist() == pytest.approx([0] * 3, abs=1e-4)
    assert method.head(features).argmax(1).tolist() == [0, 1, 2]
