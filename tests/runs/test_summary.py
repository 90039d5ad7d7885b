import pytest

from recil.runs.results import Results
from recil.runs.summary import summarise

ORIGIN = {"source": "shelly", "meter": "m", "host": "h", "baseline_w": 1, "baseline_measured": None}


@pytest.fixture
def results():
    rows = [(10, 90, [90]), (12, 70, [95, 60]), (20, 50, [55, 70, 40])]
    tasks = [
        {
            "task": number,
            "kind": "incremental",
            "classes": [],
            "started": "2026-01-01T00:00Z",
            "energy": ORIGIN,
            "metrics": {"data/classes": classes, "accuracy/top1": top1, "energy/net_kwh": 0.5},
            "flags": [],
            "accuracy_by_task": by_task,
            "keeps_all_old_data": False,
        }
        for number, (classes, top1, by_task) in enumerate(rows)
    ]
    return Results(
        kind="experiment",
        name="",
        settings={},
        environment={},
        synthetic_data=True,
        increments=[],
        tasks=tasks,
    )


def test_the_summary_by_hand(results):
    assert summarise(results) == {
        "summary/accuracy_avg": 70,
        "summary/accuracy_last": 50,
        "summary/accuracy_auc": (2 * 80 + 8 * 60) / 10,
        "summary/forgetting": ((95 - 55) + 0) / 2,
        "summary/energy_net_kwh": 1.5,
    }


def test_no_total_with_an_unknown_part(results):
    del results.tasks[1].metrics["energy/net_kwh"]
    assert "summary/energy_net_kwh" not in summarise(results)


def test_no_total_over_two_sources(results):
    results.tasks[1].energy.source = "estimate"
    assert "summary/energy_net_kwh" not in summarise(results)
