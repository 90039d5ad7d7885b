import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from recil.learning.recursive_ridge import RecursiveRidge
from recil.learning.ridge import Ridge
from recil.models.flops import spent_flops

WIDTH, CLASSES = 12, 3


def rows(count):
    labels = np.arange(count) % CLASSES
    rng = np.random.default_rng(count)
    return rng.normal(size=(count, WIDTH)) + 2 * rng.normal(size=(CLASSES, WIDTH))[labels], labels


def fitted(features, labels, parts):
    ridge, seen = Ridge(WIDTH), 0
    for count in parts:
        part = slice(seen, seen + count)
        ridge.make_room(seen + count, CLASSES)
        ridge.add(torch.tensor(features[part]).float(), torch.tensor(labels[part]), seen)
        seen += count
    return ridge


@given(st.lists(st.integers(1, 15), min_size=1, max_size=4))
def test_rows_taken_in_any_parts_give_the_direct_solution(parts):
    features, labels = rows(sum(parts))
    gram = features.T @ features + 0.5 * np.eye(WIDTH)
    expected = np.linalg.solve(gram, features.T @ np.eye(CLASSES)[labels])
    weights, _ = fitted(features, labels, parts).solve(sum(parts), strength=0.5)
    np.testing.assert_allclose(weights.T, expected, atol=1e-4)


@pytest.mark.rehearses
@pytest.mark.parametrize("parts", [(6, 3), (10, 5), (14, 2, 1), (30, 20)])
def test_the_strength_has_the_least_cross_validation_error(parts):
    count = sum(parts)
    features, labels = rows(count)

    def error(strength):
        gram = features.T @ features + strength * np.eye(WIDTH)
        residual = np.eye(count) - features @ np.linalg.solve(gram, features.T)
        return ((residual @ np.eye(CLASSES)[labels]) ** 2).sum() / residual.trace() ** 2

    best = min(np.logspace(-6, -1.5, 10) * (features**2).sum(1).mean(), key=error)
    assert fitted(features, labels, parts).solve(count)[1] == pytest.approx(best, rel=1e-4)


def test_balanced_scores_are_whitened_cosines_up_to_one_factor():
    features, labels = rows(20)
    labels[5:] = np.minimum(labels[5:], 1)  # class 2 keeps one row
    precision = np.linalg.inv(features.T @ features + 0.5 * np.eye(WIDTH))
    means = np.stack([features[labels == label].mean(0) for label in range(CLASSES)])
    expected = means @ precision / np.sqrt(np.diag(means @ precision @ means.T))[:, None]
    weights, _ = fitted(features, labels, [12, 8]).solve(20, strength=0.5, balanced=True)
    np.testing.assert_allclose(
        weights / weights.norm(), expected / np.linalg.norm(expected), atol=1e-5
    )


def recursively(features, labels, parts, strength=None):
    ridge, seen = RecursiveRidge(WIDTH, WIDTH), 0
    for count in parts:
        part = slice(seen, seen + count)
        ridge.make_room(seen + count, CLASSES)
        inputs = torch.tensor(features[part]).float()
        ridge.add(inputs, torch.tensor(labels[part]), seen, lambda same: same, strength)
        seen += count
    return ridge


@given(st.lists(st.integers(1, 15), min_size=1, max_size=8), st.booleans())
def test_recursive_least_squares_gives_the_direct_solution(parts, balanced):
    """The parts pass powers of 1.25, the width and the factor's spare rows."""
    features, labels = rows(sum(parts))
    targets = features.T @ np.eye(CLASSES)[labels]
    expected = np.linalg.solve(features.T @ features + 0.5 * np.eye(WIDTH), targets)
    if balanced:
        lengths = np.sqrt((targets * expected).sum(0)).clip(min=1e-12)
        expected *= lengths.mean() / lengths
    weights = recursively(features, labels, parts, 0.5).head_weights(balanced)
    np.testing.assert_allclose(weights.T, expected, atol=1e-3)


@pytest.mark.parametrize(
    ("parts", "chosen_at"),
    [([5, 2], 7), ([8, 1], 8), ([8, 1, 1], 10), ([3, 20], 23), ([13, 10], 13)],
)
def test_the_recursive_strength_is_chosen_anew_as_the_rows_grow_up_to_the_width(parts, chosen_at):
    """1.25 to the power of 8, 9 and 10 is 5.96, 7.45 and 9.31."""
    features, labels = rows(23)
    chosen = fitted(features, labels, [chosen_at]).solve(chosen_at)[1]
    assert recursively(features, labels, parts).strength == pytest.approx(chosen)


def test_a_photo_that_is_learned_again_leaves_finite_weights():
    features, labels = (np.tile(one, (3, 1)[: one.ndim]) for one in rows(4))
    weights = recursively(features, labels, [10, 1, 1], strength=1e-9).head_weights(True)
    assert (features @ weights.numpy().T).argmax(1).tolist() == labels.tolist()


def test_the_counted_flops_of_new_rows_are_those_that_torch_spends():
    ridge, project = RecursiveRidge(20, 400), torch.randn(20, 400)
    ridge.make_room(300, 10)
    ridge.add(torch.randn(300, 20), torch.arange(300) % 10, 0, lambda rows: rows @ project)
    ridge.make_room(305, 10)
    spent = spent_flops(
        lambda: ridge.add(torch.randn(5, 20), torch.arange(5), 300, lambda rows: rows @ project)
    )
    assert ridge.flops(300, 5) == pytest.approx(spent, rel=0.01)
    assert ridge.flops(300, 5) < ridge.flops(0, 305) / 100
