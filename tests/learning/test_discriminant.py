import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from recil.learning.discriminant import Discriminant

PARTS = (3, 5)


def classes_of(counts, width=sum(PARTS), seed=0):  # noqa: B008
    """Columns differ in scale and lie far from zero, as a backbone's do."""
    dice = np.random.default_rng(seed)
    scales = dice.uniform(0.5, 2, width) * np.where(np.arange(width) < 3, 100, 1)
    return [(dice.normal(size=(n, width)) + dice.normal(size=width) + 9) * scales for n in counts]


def fitted(classes, parts=PARTS):
    discriminant = Discriminant(parts)
    discriminant.add_classes(len(classes))
    for label, rows in enumerate(classes):
        discriminant.add(label, torch.tensor(rows))
    return discriminant


def test_with_many_photos_the_logits_are_the_whitened_cosines_times_the_rows_length():
    classes = classes_of([40_000, 20_000, 30_000])
    centre = np.mean([rows.mean(0) for rows in classes], axis=0)
    parts = np.split(np.concatenate(classes) - centre, [3], axis=1)
    lengths = np.repeat([np.sqrt((part**2).sum(1).mean()) for part in parts], PARTS)
    scaled = [(rows - centre) / lengths for rows in classes]
    covariance = np.cov(np.concatenate([rows - rows.mean(0) for rows in scaled]).T)
    spectrum, basis = np.linalg.eigh(0.9 * covariance + 0.1 * covariance.trace() / 8 * np.eye(8))
    whitening = basis / np.sqrt(spectrum)
    means = np.stack([rows.mean(0) for rows in scaled]) @ whitening
    expected = scaled[1][:50] @ whitening @ (means / np.linalg.norm(means, axis=1)[:, None]).T

    weight, bias = fitted(classes).solve(shrinkage=0.1)
    np.testing.assert_allclose(
        classes[1][:50] @ weight.numpy().T + bias.numpy(), expected, atol=2e-3
    )


@given(st.permutations(range(12)), st.sets(st.integers(0, 11), max_size=8))
def test_rows_added_in_any_order_and_removed_leave_what_the_rest_alone_give(order, removed):
    classes = classes_of([5, 5, 5])
    discriminant = fitted([rows[4:] for rows in classes])
    for index in order:
        discriminant.add(index % 3, torch.tensor(classes[index % 3][[index // 3]]))
    for index in removed:
        discriminant.remove(index % 3, torch.tensor(classes[index % 3][[index // 3]]))
    rest = [
        rows[[row for row in range(5) if 3 * row + label not in removed]]
        for label, rows in enumerate(classes)
    ]
    torch.testing.assert_close(discriminant.solve(0.1), fitted(rest).solve(0.1), rtol=1e-4, atol=0)


def test_a_removed_class_is_never_the_answer_and_leaves_no_trace():
    classes = classes_of([9, 7, 8])
    discriminant = fitted(classes)
    discriminant.remove(2, torch.tensor(classes[2]))
    weight, bias = discriminant.solve(0.1)
    assert bias[2] == -torch.inf
    torch.testing.assert_close((weight[:2], bias[:2]), fitted(classes[:2]).solve(0.1))


@pytest.mark.parametrize("counts", [[1], [5], [1, 1], [1, 1, 1], [2, 1]])
def test_very_few_photos_give_a_head_that_names_them(counts):
    classes = classes_of(counts)
    weight, bias = fitted(classes).solve(0.1)
    logits = torch.tensor(np.concatenate(classes)).float() @ weight.T + bias
    assert logits.isfinite().all()
    assert logits.argmax(1).tolist() == np.repeat(range(len(counts)), counts).tolist()
