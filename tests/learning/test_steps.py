import pytest
import torch

from recil.learning.imprinting import cluster_centres
from recil.learning.linear_method import alignment
from recil.learning.task import Task
from tests.support.learning import new_method


def test_alignment_by_hand():
    head = torch.nn.Linear(2, 4).requires_grad_(False)
    # The old rows have lengths 5 and 1, the new ones 10 and 2.
    head.weight.copy_(torch.tensor([[3, 4], [0, 1], [6, 8], [-2, 0]]))
    head.bias.fill_(7)
    method = new_method("wa")
    method.network.head = head

    alignment(method, Task(old_classes=2, image_counts=(1, 1, 1, 1))).run()
    assert head.weight.tolist() == [[3, 4], [0, 1], [3, 4], [-1, 0]]
    assert head.bias.tolist() == [7] * 4


def test_cluster_centres_are_means_of_unit_features():
    torch.manual_seed(0)
    features = torch.tensor([[24.0, 7], [48, -14], [-5, 0]])
    centres = cluster_centres(features, count=2)
    assert sorted(centres[:, 0].tolist()) == pytest.approx([-1, 0.96])


def test_fewer_distinct_images_than_proxies():
    assert cluster_centres(torch.tensor([[0.0, 2], [0, 3]]), 3).tolist() == [[0, 1]] * 3
