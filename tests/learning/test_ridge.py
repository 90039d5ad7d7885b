import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from recil.learning.ridge import Ridge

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
