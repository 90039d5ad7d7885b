import pytest
from hypothesis import given
from hypothesis import strategies as st

from recil.config.resolve import resolve_settings
from recil.config.schedules import Increments, JointUpdates
from recil.errors import InputError


@pytest.mark.parametrize(
    ("experiment", "sequence", "tasks", "classes", "first", "last"),
    [
        ("exp1", None, 19, 100, 10, 5),
        ("exp2", None, 13, 100, 10, 6),
        ("exp2", 2, 13, 100, 7, 10),
        ("exp2", "2-printed", 12, 90, 7, 10),
        ("exp3", None, 14, 100, 20, 3),
        ("exp4", None, 26, 100, 10, 3),
    ],
)
def test_the_papers_sequences(experiment, sequence, tasks, classes, first, last):
    settings = resolve_settings(experiment, {"sequence": sequence})
    steps = Increments.parse(settings.increments).steps
    assert len(steps) == tasks
    assert sum(steps) == classes
    assert steps[0] == first
    assert steps[-1] == last


@pytest.mark.parametrize(
    ("text", "classes", "truncate", "expected"),
    [
        ("10, 5,5", 100, False, [10, 5, 5]),
        ("40,3...", 50, False, [40, 3, 3, 3, 1]),
        ("4...", 8, False, [4, 4]),
        ("10,5,5", 17, True, [10, 5, 2]),
        ("10,5,5", 15, True, [10, 5]),
        ("10,5,5", 4, True, [4]),
    ],
)
def test_fitting_to_the_data(text, classes, truncate, expected):
    assert Increments.parse(text).fit(classes, truncate) == expected


def test_too_few_classes_are_an_error():
    with pytest.raises(InputError, match=r"(?s)needs 20 classes.* has 19.*--truncate"):
        Increments.parse("10,5,5").fit(19, truncate=False)


@given(st.lists(st.integers(1, 20), min_size=1, max_size=8), st.integers(1, 100))
def test_a_repeating_sequence_uses_each_class_once(steps, classes):
    fitted = Increments(tuple(steps), repeats_last=True).fit(classes, truncate=True)
    assert sum(fitted) == classes
    assert min(fitted) >= 1


@pytest.mark.parametrize("text", ["", "10;5", "10,,5", "0,5", "-1", "2.5", "...", "ten", "10 5"])
def test_malformed_increments(text):
    with pytest.raises(ValueError, match="such as 10,5,5"):
        Increments.parse(text)


@pytest.mark.parametrize(
    ("text", "expected"),
    [("none", [0]), ("20, 13", [0, 13, 20]), ("every:6", [0, 6, 12, 18, 24]), ("below:70", [0, 5])],
)
def test_which_tasks_are_joint(text, expected):
    accuracy_before = {3: 70.0, 5: 69.9}
    updates = JointUpdates.parse(text)
    joint_tasks = [
        task for task in range(26) if updates.is_due(task, accuracy_before.get(task, 90))
    ]
    assert joint_tasks == expected


@pytest.mark.parametrize("text", ["every:0", "below:0.7", "below:101", "often", "1-3"])
def test_malformed_joint_updates(text):
    with pytest.raises(ValueError, match="every:6"):
        JointUpdates.parse(text)
