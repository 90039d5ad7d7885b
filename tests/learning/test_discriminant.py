import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from recil.learning.discriminant import Discriminant

PART_WIDTHS = (3, 5)
WIDTH = sum(PART_WIDTHS)


def random_classes(counts):
    """Return each class's rows. Columns differ in scale and lie far from zero, as real ones do."""
    rng = np.random.default_rng(0)
    scales = rng.uniform(0.5, 2, WIDTH) * np.repeat([100, 1], PART_WIDTHS)
    classes = []
    for count in counts:
        noise = rng.normal(size=(count, WIDTH))
        mean = rng.normal(size=WIDTH) + 9
        classes.append((noise + mean) * scales)
    return classes


def fitted(classes):
    discriminant = Discriminant(PART_WIDTHS)
    discriminant.add_classes(len(classes))
    for label, rows in enumerate(classes):
        discriminant.add(label, torch.tensor(rows))
    return discriminant


def test_with_many_photos_the_logits_are_the_whitened_cosines_times_the_rows_length():
    classes = random_classes([40_000, 20_000, 30_000])
    centre = np.mean([rows.mean(0) for rows in classes], axis=0)
    parts = np.split(np.concatenate(classes) - centre, [PART_WIDTHS[0]], axis=1)
    part_lengths = [np.sqrt((part**2).sum(1).mean()) for part in parts]
    scaled = [(rows - centre) / np.repeat(part_lengths, PART_WIDTHS) for rows in classes]

    covariance = np.cov(np.concatenate([rows - rows.mean(0) for rows in scaled]).T)
    shrunk = 0.9 * covariance + 0.1 * covariance.trace() / WIDTH * np.eye(WIDTH)
    eigenvalues, basis = np.linalg.eigh(shrunk)
    whitening = basis / np.sqrt(eigenvalues)
    means = np.stack([rows.mean(0) for rows in scaled]) @ whitening
    unit_means = means / np.linalg.norm(means, axis=1, keepdims=True)
    expected = scaled[1][:50] @ whitening @ unit_means.T

    weight, bias = fitted(classes).solve(shrinkage=0.1)
    logits = classes[1][:50] @ weight.numpy().T + bias.numpy()
    np.testing.assert_allclose(logits, expected, atol=2e-3)


# The label and the index of each class's first four rows.
POSITIONS = [(label, index) for label in range(3) for index in range(4)]


@given(st.permutations(POSITIONS), st.sets(st.sampled_from(POSITIONS), max_size=8))
def test_rows_added_in_any_order_and_removed_leave_what_the_rest_alone_give(order, removed):
    classes = random_classes([5, 5, 5])
    discriminant = fitted([rows[4:] for rows in classes])
    for label, index in order:
        discriminant.add(label, torch.tensor(classes[label][[index]]))
    for label, index in removed:
        discriminant.remove(label, torch.tensor(classes[label][[index]]))

    rest = []
    for label, rows in enumerate(classes):
        kept = [index for index in range(5) if (label, index) not in removed]
        rest.append(rows[kept])
    torch.testing.assert_close(discriminant.solve(0.1), fitted(rest).solve(0.1), rtol=1e-4, atol=0)


def test_a_removed_class_is_never_the_answer_and_leaves_no_trace():
    classes = random_classes([9, 7, 8])
    discriminant = fitted(classes)
    discriminant.remove(2, torch.tensor(classes[2]))
    weight, bias = discriminant.solve(0.1)
    assert bias[2] == -torch.inf

    expected_weight, expected_bias = fitted(classes[:2]).solve(0.1)
    torch.testing.assert_close(weight[:2], expected_weight)
    torch.testing.assert_close(bias[:2], expected_bias)


@pytest.mark.parametrize("counts", [[1], [5], [1, 1], [1, 1, 1], [2, 1]])
def test_very_few_photos_give_a_head_that_names_them(counts):
    classes = random_classes(counts)
    weight, bias = fitted(classes).solve(0.1)
    logits = torch.tensor(np.concatenate(classes)).float() @ weight.T + bias
    assert logits.isfinite().all()
    assert logits.argmax(1).tolist() == np.repeat(range(len(counts)), counts).tolist()
