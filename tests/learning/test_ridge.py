from itertools import accumulate, pairwise

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from recil.learning.recursive_ridge import RecursiveRidge
from recil.learning.ridge import Ridge
from recil.models.flops import spent_flops

WIDTH = 12
CLASSES = 3


def random_rows(count):
    """Return features and labels. The classes take turns."""
    labels = np.arange(count) % CLASSES
    rng = np.random.default_rng(count)
    noise = rng.normal(size=(count, WIDTH))
    means = 2 * rng.normal(size=(CLASSES, WIDTH))
    return noise + means[labels], labels


def in_parts(features, labels, part_sizes):
    """Yield each part's features and labels as tensors, and the number of rows before it."""
    for start, stop in pairwise([0, *accumulate(part_sizes)]):
        yield torch.tensor(features[start:stop]).float(), torch.tensor(labels[start:stop]), start


def fitted(features, labels, part_sizes):
    ridge = Ridge(WIDTH)
    for rows, row_labels, earlier_rows in in_parts(features, labels, part_sizes):
        ridge.make_room(earlier_rows + len(rows), CLASSES)
        ridge.add(rows, row_labels, earlier_rows)
    return ridge


def fitted_recursively(features, labels, part_sizes, strength=None):
    ridge = RecursiveRidge(WIDTH, WIDTH)
    for rows, row_labels, earlier_rows in in_parts(features, labels, part_sizes):
        ridge.make_room(earlier_rows + len(rows), CLASSES)
        ridge.add(rows, row_labels, earlier_rows, torch.nn.Identity(), strength)
    return ridge


def gram(features, strength):
    return features.T @ features + strength * np.eye(WIDTH)


def one_hot(labels):
    return np.eye(CLASSES)[labels]


@given(st.lists(st.integers(1, 15), min_size=1, max_size=4))
def test_rows_taken_in_any_parts_give_the_direct_solution(part_sizes):
    features, labels = random_rows(sum(part_sizes))
    expected = np.linalg.solve(gram(features, 0.5), features.T @ one_hot(labels))
    weights, _ = fitted(features, labels, part_sizes).solve(len(features), strength=0.5)
    np.testing.assert_allclose(weights.T, expected, atol=1e-4)


@pytest.mark.parametrize("part_sizes", [(6, 3), (10, 5), (14, 2, 1), (30, 20)])
def test_the_strength_has_the_least_cross_validation_error(part_sizes):
    count = sum(part_sizes)
    features, labels = random_rows(count)

    def error(strength):
        residual = np.eye(count) - features @ np.linalg.solve(gram(features, strength), features.T)
        return ((residual @ one_hot(labels)) ** 2).sum() / residual.trace() ** 2

    candidates = np.logspace(-6, -1.5, 10) * (features**2).sum(1).mean()
    _, strength = fitted(features, labels, part_sizes).solve(count)
    assert strength == pytest.approx(min(candidates, key=error), rel=1e-4)


def test_balanced_scores_are_whitened_cosines_up_to_one_factor():
    features, labels = random_rows(20)
    labels[5:] = np.minimum(labels[5:], 1)  # class 2 keeps one row
    precision = np.linalg.inv(gram(features, 0.5))
    means = np.stack([features[labels == label].mean(0) for label in range(CLASSES)])
    whitened_lengths = np.sqrt(np.diag(means @ precision @ means.T))
    expected = means @ precision / whitened_lengths[:, None]

    weights, _ = fitted(features, labels, [12, 8]).solve(20, strength=0.5, balanced=True)
    np.testing.assert_allclose(
        weights / weights.norm(), expected / np.linalg.norm(expected), atol=1e-5
    )


@given(st.lists(st.integers(1, 15), min_size=1, max_size=8), st.booleans())
def test_recursive_least_squares_gives_the_direct_solution(part_sizes, balanced):
    """The parts pass powers of 1.25, the width and the factor's spare rows."""
    features, labels = random_rows(sum(part_sizes))
    targets = features.T @ one_hot(labels)
    expected = np.linalg.solve(gram(features, 0.5), targets)
    if balanced:
        lengths = np.sqrt((targets * expected).sum(0)).clip(min=1e-12)
        expected *= lengths.mean() / lengths

    ridge = fitted_recursively(features, labels, part_sizes, strength=0.5)
    np.testing.assert_allclose(ridge.head_weights(balanced).T, expected, atol=1e-3)


@pytest.mark.parametrize(
    ("part_sizes", "rows_at_choice"),
    [([5, 2], 7), ([8, 1], 8), ([8, 1, 1], 10), ([3, 20], 23), ([13, 10], 13)],
)
def test_the_recursive_strength_is_chosen_anew_as_the_rows_grow_up_to_the_width(
    part_sizes, rows_at_choice
):
    """1.25 to the power of 8, 9 and 10 is 5.96, 7.45 and 9.31."""
    features, labels = random_rows(23)
    _, expected = fitted(features, labels, [rows_at_choice]).solve(rows_at_choice)
    assert fitted_recursively(features, labels, part_sizes).strength == pytest.approx(expected)


def test_a_photo_that_is_learned_again_leaves_finite_weights():
    features, labels = random_rows(4)
    features = np.tile(features, (3, 1))
    labels = np.tile(labels, 3)
    ridge = fitted_recursively(features, labels, [10, 1, 1], strength=1e-9)
    scores = features @ ridge.head_weights(balanced=True).numpy().T
    assert scores.argmax(1).tolist() == labels.tolist()


def test_the_counted_flops_of_new_rows_are_those_that_torch_spends():
    ridge = RecursiveRidge(input_width=20, width=400)
    projection = torch.randn(20, 400)

    def add(new_rows, earlier_rows):
        ridge.make_room(earlier_rows + new_rows, classes=10)
        inputs = torch.randn(new_rows, 20)
        labels = torch.arange(new_rows) % 10
        ridge.add(inputs, labels, earlier_rows, lambda rows: rows @ projection)

    add(300, earlier_rows=0)
    spent = spent_flops(lambda: add(5, earlier_rows=300))
    assert ridge.flops(300, 5) == pytest.approx(spent, rel=0.01)
    assert ridge.flops(300, 5) < ridge.flops(0, 305) / 100
