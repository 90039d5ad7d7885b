from math import exp, inf, log, sqrt

import pytest
import torch
from torch import tensor

from recil.learning.losses import (
    balancing_weights,
    distillation,
    nca,
    pod_flat,
    pod_losses,
    pod_spatial,
    pool_spatially,
)
from recil.learning.task import Task
from recil.models.backbone import Output


def test_nca():
    # Less the maximum, the rows are (0, -1, -2) and (-2, 0, -1). The label is 0 in both.
    first = 0 + log(1 + exp(-1) + exp(-2))
    second = 2 + log(1 + exp(0) + exp(-1))
    loss = nca(tensor([[3.0, 2, 1], [0, 2, 1]]), tensor([0, 0]))
    assert loss.item() == pytest.approx((first + second) / 2)


def test_the_margin_lowers_the_true_class_only():
    # (1, 0.5) becomes (0.4, 0.5), and less the maximum (-0.1, 0).
    loss = nca(tensor([[1.0, 0.5]]), tensor([0]), margin=0.6)
    assert loss.item() == pytest.approx(0.1 + log(2))


def test_spatial_pooling():
    # The squares are [[1, 4], [9, 0]]: rows sum to (5, 9), and columns to (10, 4).
    pooled = pool_spatially(tensor([[[[1.0, -2], [3, 0]]]]))
    assert pooled[0].tolist() == pytest.approx([value / sqrt(222) for value in (5, 9, 10, 4)])


TOP_LEFT = tensor([[[[3.0, 0], [0, 0]]]])  # pools to (1, 0, 1, 0) / √2
BOTTOM_RIGHT_POOLED = tensor([[0.0, 1, 0, 1]]) / sqrt(2)


def test_pod_spatial_is_the_mean_unsquared_distance():
    loss = pod_spatial([TOP_LEFT, TOP_LEFT], [BOTTOM_RIGHT_POOLED, pool_spatially(TOP_LEFT)])
    assert loss.item() == pytest.approx(sqrt(2) / 2)


def test_pod_spatial_has_a_gradient_where_student_and_teacher_agree():
    feature_map = TOP_LEFT.clone().requires_grad_()
    pod_spatial([feature_map], [pool_spatially(TOP_LEFT)]).backward()
    assert feature_map.grad.isfinite().all()


def test_pod_flat():
    assert pod_flat(tensor([[3.0, 4]]), tensor([[2.0, 0]])).item() == pytest.approx(1 - 0.6)


def test_the_pod_factor_grows_with_the_share_of_old_classes():
    student = Output(torch.empty(0), tensor([[3.0, 4]]), [TOP_LEFT])
    targets = [tensor([[2.0, 0]]), BOTTOM_RIGHT_POOLED]
    terms = pod_losses(student, targets, Task(8, (1,) * 9), spatial_weight=5, flat_weight=1)
    assert terms["pod_spatial"].item() == pytest.approx(3 * 5 * sqrt(2))
    assert terms["pod_flat"].item() == pytest.approx(3 * 0.4)


def test_distillation_has_no_factor_for_the_temperature():
    # At temperature 2, the teacher says (3/4, 1/4) and the student (1/5, 4/5).
    student = tensor([[0, 2 * log(4)]])
    teacher = tensor([[2 * log(3), 0]])
    loss = distillation(student, teacher, temperature=2)
    assert loss.item() == pytest.approx(-0.75 * log(0.2) - 0.25 * log(0.8))

    # Weighted by (1, 3), the teacher says (1/2, 1/2).
    weighted_loss = distillation(student, teacher, temperature=2, class_weights=tensor([1.0, 3]))
    assert weighted_loss.item() == pytest.approx(-log(0.4))


def test_balancing_weights():
    # At β = 1/2, the effective numbers of 1, 2 and infinitely many images are 1, 3/2 and 2.
    expected = [share * 3 / 13 for share in (6, 4, 3)]
    assert balancing_weights([1, 2, inf], 0.5).tolist() == pytest.approx(expected)
