"""Lines of output become tasks. No program runs, and the times are made up."""

from datetime import datetime

import pytest

import recil
from recil.config.tracking import PatternSettings
from recil.tracker.log_formats import log_format_for
from recil.tracker.program import Line
from recil.tracker.task_reader import TaskReader

START_S = 1_800_000_000


def read(lines_by_second, **patterns):
    """Return the tasks of a program that prints these lines, and ends at second 100."""
    with recil.track("mine", meter="none") as tracker:
        reader = TaskReader(tracker, log_format_for(PatternSettings(**patterns)), START_S)
        for second, text in lines_by_second:
            reader.read(Line(text, START_S + second))
        reader.finish(START_S + 100)
        assert reader.unmatched_error() is None
    assert tracker.results.lost_work == []
    return tracker.results.tasks


def spans(tasks):
    starts_s = [task.started.timestamp() - START_S for task in tasks]
    return [
        (round(start_s, 2), round(start_s + task.window_s, 2))
        for start_s, task in zip(starts_s, tasks, strict=True)
    ]


def values(tasks, key):
    return [task.metrics.get(key) for task in tasks]


LINES = [
    (5, "start of 3 classes"),
    (20, "done"),
    (25, "acc 90.5."),
    (30, "start of 2 classes"),
    (60, "done"),
    (70, "acc 80."),
]
STARTS = {"task_starts": r"start of (?P<classes>\d+)"}
ENDS = {"task_ends": "done"}
ACCURACY = {"accuracy": r"acc ([\d.]+)"}


@pytest.mark.parametrize(
    ("patterns", "expected_spans"),
    [
        ({}, [(0, 100)]),
        (STARTS, [(5, 30), (30, 100)]),
        (ENDS, [(0, 20), (20, 60)]),
        (ACCURACY, [(0, 25), (25, 70)]),
        (STARTS | ENDS, [(5, 20), (30, 60)]),
        (STARTS | ACCURACY, [(5, 30), (30, 100)]),
        (ENDS | ACCURACY, [(0, 20), (25, 60)]),
        (STARTS | ENDS | ACCURACY, [(5, 20), (30, 60)]),
    ],
)
def test_every_choice_of_patterns(patterns, expected_spans):
    tasks = read(LINES, **patterns)
    assert spans(tasks) == expected_spans
    if "accuracy" in patterns:
        assert values(tasks, "accuracy/top1") == [90.5, 80]
    if "task_starts" in patterns:
        assert values(tasks, "data/classes") == [3, 5]


@pytest.mark.parametrize("patterns", [STARTS | ENDS, STARTS, ENDS])
def test_the_last_of_each_epochs_accuracies_counts(patterns):
    lines = []
    for start_s, accuracies in ((0, (10, 90)), (50, (20, 80))):
        lines.append((start_s + 1, "start of 2 classes"))
        lines += [(start_s + 2, f"acc {accuracy}") for accuracy in accuracies]
        lines.append((start_s + 3, "done"))
    assert values(read(lines, **patterns, **ACCURACY), "accuracy/top1") == [90, 80]


def test_a_fraction_becomes_a_percentage():
    tasks = read([(1, "Top1_Acc = 0.853")], accuracy=r"Acc = (?P<fraction>\S+)")
    assert values(tasks, "accuracy/top1") == [pytest.approx(85.3)]


def test_an_impossible_accuracy_is_left_out(logged):
    tasks = read([(1, "acc 2027")], **ACCURACY)
    assert values(tasks, "accuracy/top1") == [None]
    assert "cannot be 2027" in logged()


def pycil_line(second, text, hours_off=0):
    written = datetime.fromtimestamp(START_S + second + 3600 * hours_off)
    return f"{written:%Y-%m-%d %H:%M:%S},{written.microsecond // 1000:03} [trainer.py] => {text}"


PYCIL = [
    (1.5, "Learning on 0-10"),
    (20, "CNN: {'total': 80.0, '00-09': 80.0, 'old': 0, 'new': 80.0}"),
    (20, "NME: {'total': 79.0, '00-09': 79.0, 'old': 0, 'new': 79.0}"),
    (20, "CNN top1 curve: [80.0]"),
    (21, "Learning on 10-20"),
    (50, "CNN top1 curve: 12.5"),  # as FOSTER logs its student
    (
        60.25,
        "CNN: {'total': np.float64(66.5), '00-09': np.float64(53.0), '10-19': np.float64(80.0), "
        "'old': np.float64(53.0), 'new': np.float64(80.0)}",
    ),
    (60.25, "NME: {'total': np.float64(70.0), 'old': np.float64(60.0), 'new': np.float64(80.0)}"),
]


def test_pycils_log():
    tasks = read([(second, pycil_line(second, text)) for second, text in PYCIL], log_format="pycil")
    assert spans(tasks) == [(1.5, 20), (21, 60.25)]
    assert values(tasks, "data/classes") == [10, 20]
    assert values(tasks, "accuracy/top1") == [80, 66.5]
    assert values(tasks, "accuracy/old") == [None, 53]
    assert values(tasks, "accuracy/nme") == [79, 70]
    assert [task.accuracy_by_task for task in tasks] == [[80], [53, 80]]


def test_pycils_groups_of_ten_are_not_taken_for_smaller_tasks():
    lines = [
        (1, "Learning on 0-3"),
        (2, "CNN: {'total': 80.0, '00-09': 80.0, 'old': 0, 'new': 80.0}"),
    ]
    (task,) = read(lines, log_format="pycil")
    assert task.accuracy_by_task == [None]


def test_lines_that_arrive_late_have_the_times_of_their_stamps():
    tasks = read([(99, pycil_line(second, text)) for second, text in PYCIL], log_format="pycil")
    assert spans(tasks) == [(1.5, 20), (21, 60.25)]


@pytest.mark.parametrize("hours_off", [-1, 1])
def test_stamps_of_another_time_zone_are_ignored(hours_off):
    lines = [(second, pycil_line(second, text, hours_off)) for second, text in PYCIL]
    assert spans(read(lines, log_format="pycil")) == [(1.5, 20), (21, 60.25)]


@pytest.mark.parametrize("task_count", [1, 2])
def test_a_second_seed_is_not_mixed_into_the_first(task_count, logged):
    first_seed = PYCIL if task_count == 2 else PYCIL[:4]
    second_seed = [(70, "Learning on 0-10"), (80, "CNN: {'total': 11.0}")]
    tasks = read(first_seed + second_seed, log_format="pycil")
    assert values(tasks, "accuracy/top1") == [80, 66.5][:task_count]
    assert "has started over" in logged()
