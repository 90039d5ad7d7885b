import numpy as np
import pytest

from recil.learning import Task
from tests.support.learning import changed, learn, new_method, noise_loader, snapshot
from tests.support.runs import counted_forwards, series, small_run

COUNTS = (7, 2, 5, 1)


def learned(name, increments, **changes):
    """Learn `COUNTS` in `increments`. Return the method, and each image's features and label."""
    method = new_method(name, **changes)
    before = snapshot(method.network.backbone)
    old_classes = 0
    for new_classes in increments:
        learn(method, Task(old_classes, COUNTS[: old_classes + new_classes]))
        old_classes += new_classes
    assert not changed(before, method.network.backbone)

    loader = noise_loader(COUNTS)
    pooled = loader.pooled(method.network.backbone, loader.ids_of(range(4)))
    return method, pooled, loader.image_set.labels


def test_simplecil_scores_by_the_cosine_to_each_mean():
    method, pooled, labels = learned("simplecil", [1, 2, 1])
    features = pooled.numpy()
    means = np.stack([features[labels == label].mean(0) for label in range(4)])
    lengths = np.outer(np.linalg.norm(features, axis=1), np.linalg.norm(means, axis=1))
    np.testing.assert_allclose(method.head(pooled), features @ means.T / lengths, atol=1e-5)


@pytest.mark.parametrize("increments", [[4], [1, 2, 1]])
def test_ranpac_ends_at_the_joint_ridge_solution(increments):
    method, pooled, labels = learned("ranpac", increments, random_features=10, ridge=3)
    features = np.maximum(pooled.double().numpy() @ method.head.projection.numpy().T, 0)
    one_hot = np.eye(4)[labels]
    weights = np.linalg.solve(features.T @ features + 3 * np.eye(10), features.T @ one_hot)
    np.testing.assert_allclose(method.head(pooled), features @ weights, atol=1e-3)


def test_ranpac_learns_one_class_at_a_time_and_sees_each_photo_once(photos):
    with counted_forwards() as forwarded:
        run = small_run(photos, [1] * 6, method="ranpac")
    assert series(run, "accuracy/top1") == [100] * 6
    assert series(run, "memory/exemplars") == [0] * 6
    assert len(forwarded) == 60
    assert len(set(forwarded)) == 60
