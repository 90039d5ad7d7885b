import csv
from pathlib import Path

import pytest
from mlflow import MlflowClient

from recil.errors import InputError
from recil.reports.terminal.studies import print_context_matrix
from recil.studies.contexts import study_contexts
from tests.support.photos import COLOURS, write_photo
from tests.support.runs import SMALL

OPTIONS = {**SMALL, "data": "data", "context_map": "day=d*,night=n*", "epoch_scale": 0.1}


@pytest.fixture
def data(tmp_path):
    """By night the two classes swap colours, so what one context teaches is wrong in the other."""
    for label in range(2):
        for shot in range(10):
            write_photo(tmp_path / f"data/part{label}/d{shot}.png", COLOURS[label], shot)
            write_photo(tmp_path / f"data/part{label}/n{shot}.png", COLOURS[1 - label], shot)
    return tmp_path / "data"


@pytest.mark.publishes
def test_the_matrix_its_energy_and_its_mlflow_run(data, capsys):
    matrix = study_contexts({**OPTIONS, "meter": "estimate", "baseline_watts": 0})

    with (matrix.folder / "contexts.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert [row["trained_on"] for row in rows] == ["day", "night"]
    assert [row["day"] for row in rows] == ["100.0", "0.0"]
    assert [row["night"] for row in rows] == ["0.0", "100.0"]
    for row, run in zip(rows, matrix.runs.values(), strict=True):
        assert float(row["energy_net_kwh"]) == run.results.tasks[0].metrics["energy/net_kwh"]
        assert row["energy_source"] == "estimate"
        assert run.results.settings["method"] == "joint"

    client = MlflowClient()
    parent = client.get_parent_run(matrix.runs["day"].results.mlflow["run_id"])
    night_parent = client.get_parent_run(matrix.runs["night"].results.mlflow["run_id"])
    assert night_parent.info.run_id == parent.info.run_id
    artifacts = [file.path for file in client.list_artifacts(parent.info.run_id)]
    assert artifacts == ["contexts.csv", "contexts.png"]
    assert parent.data.metrics["trained_on/night/night"] == 100
    assert parent.info.status == "FINISHED"

    print_context_matrix(matrix)
    assert "top-1 accuracy on each context" in capsys.readouterr().out


def test_a_class_that_lacks_a_context_is_named_before_any_training(data):
    for photo in data.glob("part1/n*"):
        photo.unlink()
    with pytest.raises(InputError, match="in the context 'night': part1"):
        study_contexts({**OPTIONS, "out": "study"})
    assert not Path("study").exists()


def test_data_without_contexts_is_refused(photos):
    with pytest.raises(InputError, match="--context-map"):
        study_contexts({**SMALL, "data": photos})
