import pytest

from recil.runs.results import Results, TaskRecord
from recil.runs.summary import summarise

ORIGIN = {"source": "shelly", "meter": "m", "host": "h", "baseline_w": 1, "baseline_measured": None}


def make_task(number, classes, accuracy, accuracy_by_task):
    return TaskRecord(
        task=number,
        kind="incremental",
        classes=[],
        started="2026-01-01T00:00Z",
        energy=ORIGIN,
        metrics={
            "data/classes": classes,
            "accuracy/top1": accuracy,
            "energy/net_kwh": 0.5,
            "time/train_s": 10,
        },
        accuracy_by_task=accuracy_by_task,
    )


@pytest.fixture
def results():
    return Results(
        kind="experiment",
        name="",
        settings={},
        environment={},
        synthetic_data=True,
        increments=[],
        tasks=[
            make_task(0, classes=10, accuracy=90, accuracy_by_task=[90]),
            make_task(1, classes=12, accuracy=70, accuracy_by_task=[95, 60]),
            make_task(2, classes=20, accuracy=50, accuracy_by_task=[55, 70, 40]),
        ],
    )


def test_the_summary_by_hand(results):
    assert summarise(results) == {
        "summary/accuracy_avg": 70,
        "summary/accuracy_last": 50,
        "summary/accuracy_auc": (2 * 80 + 8 * 60) / 10,
        "summary/forgetting": ((95 - 55) + 0) / 2,
        "summary/backward_transfer": ((55 - 90) + (70 - 60)) / 2,
        "summary/energy_net_kwh": 1.5,
        "summary/time_train_s": 30,
    }


def test_no_total_with_an_unknown_part(results):
    del results.tasks[1].metrics["energy/net_kwh"]
    assert "summary/energy_net_kwh" not in summarise(results)


def test_no_total_over_two_sources(results):
    results.tasks[1].energy.source = "estimate"
    assert "summary/energy_net_kwh" not in summarise(results)
