import shutil
from pathlib import Path

import pytest
from mlflow import MlflowClient

import recil
from recil.errors import InputError
from recil.reports.compare.groups import Spread
from recil.reports.page import _wrappable
from recil.reports.tables import write_csv
from recil.runs.tracking.collect import collect_runs
from tests.support.outputs import Page, read_csv
from tests.support.results import made_up, stored
from tests.support.runs import small_run

NAMES = ("<img src=x>", "=1+1", r"$\frac$")


def test_names_stay_text_in_a_page_that_needs_nothing_else():
    for index, name in enumerate(NAMES):
        results = made_up([80, 60 + index], [1, 2], data=f"/{name}", context=name)
        results.name = name
        results.tasks[1].classes = [name]
        results.tasks[1].flags = [name]
        results.tasks[1].metrics[f"accuracy/context/{name}"] = 50
        stored(results, f"runs/{name}")
    report = recil.compare("runs", out="report", price_per_kwh=1, currency="<b>")

    page = Page(report.page)
    assert all(name in page.text for name in NAMES)
    assert not page.tags & {"b", "script"}
    assert all(address.startswith("data:") for address in page.addresses)
    for name in ("summary.csv", "tasks.csv"):
        cells = [cell for row in read_csv(report.folder / name) for cell in (*row, *row.values())]
        assert "'=1+1" in cells
        assert "<img src=x>" in cells
        assert not [cell for cell in cells if cell.startswith("=")]
    assert all((report.folder / name).stat().st_size for name in report.files)


def test_a_name_may_wrap_after_an_underscore_and_stays_text():
    assert _wrappable("<i>_box_16") == "&lt;i&gt;_<wbr>box_<wbr>16"


@pytest.mark.parametrize(
    ("values", "text"), [([44.7, 44.700001], "44.70"), ([43, 44, 45], "44.00 ± 1.00")]
)
def test_a_negligible_spread_is_not_shown(values, text):
    assert Spread.of(values).spelled("{:.2f}".format) == text


def test_a_formula_stays_text_even_where_a_semicolon_ends_a_cell(tmp_path):
    write_csv(tmp_path / "t.csv", [{"name": "a;=1+1", "also": " @x", "figure": -1.5}])
    assert read_csv(tmp_path / "t.csv") == [{"name": "a;'=1+1", "also": "' @x", "figure": "-1.5"}]


def test_a_report_replaces_an_earlier_one_and_nothing_else():
    stored(made_up([80, 60], [1, 2]), "metered")
    stored(made_up([80, 60], [1, 2], source=None), "unmetered")
    energy = recil.compare("metered", out="report").folder / "figures/energy.png"
    assert energy.exists()
    recil.compare("unmetered", out="report")
    assert not energy.exists()

    Path("summary.csv").write_text("mine")
    with pytest.raises(InputError, match=r"summary\.csv, which recil did not write"):
        recil.compare("metered", out=".")
    assert Path("summary.csv").read_text() == "mine"


@pytest.mark.publishes
def test_runs_are_found_by_folder_id_and_experiment_and_the_report_is_logged(photos, monkeypatch):
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "line 4")
    first, second = (small_run(photos, "3,3", seed=seed, out=f"runs/{seed}") for seed in (1, 2))
    both = [first.results.id, second.results.id]

    def found(*names):
        return [run.results.id for run in collect_runs(names)]

    assert found("runs") == found("line 4") == found() == found("runs/1", "line 4") == both
    report = recil.compare(log=True)
    client = MlflowClient()
    logged = client.search_runs([client.get_experiment_by_name("line 4").experiment_id])[0]
    assert logged.data.tags["recil.finding"] == report.finding
    assert "report.html" in [file.path for file in client.list_artifacts(logged.info.run_id)]
    assert len(client.list_artifacts(logged.info.run_id, "figures")) == len(report.files) - 3

    shutil.rmtree("runs")  # as for a colleague who shares the store alone
    assert found("line 4") == both
    assert found(second.results.mlflow["run_id"]) == both[1:]
    with pytest.raises(InputError, match="Did you mean line 4"):
        found("line4")
