"""The files that `recil compare` writes: the page, the CSV tables and the figures."""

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
from tests.support.outputs import Page, is_drawn_figure, read_csv
from tests.support.results import made_up_results, stored
from tests.support.runs import small_run

# Names that HTML, a spreadsheet or Matplotlib would interpret.
AWKWARD_NAMES = ("<img src=x>", "=1+1", r"$\frac$")


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    """The report on one metered run. Tests only read it."""
    folder = tmp_path_factory.mktemp("report")
    results = made_up_results([80, 70, 75], [9, 1, 3], updates=[2], source="simulated")
    return recil.compare(stored(results, folder / "run"), out=folder / "report")


def test_the_page_leads_with_the_results_and_ends_with_the_bill(report):
    in_order = [
        "podnet ends at 75.0%",
        "Keep in mind: Energy is simulated, not measured. For a real bill, give --meter a",
        "Forgetting, points",
        "The accuracy matrix",
        "104 kWh, 26.07 EUR",
        "60 W for 24 hours a day would add 526 kWh",
        "The price is assumed",
        "Retrained at task 2",
    ]
    assert sorted(in_order, key=Page(report.page).text.index) == in_order


def test_the_page_states_the_rules(report):
    assert "over 10 points is never a tie" in Page(report.page).text


def test_each_figure_is_a_real_image(report):
    figures = [name for name in report.files if name.startswith("figures/")]
    assert {"figures/overview.png", "figures/energy.png", "figures/front.pdf"} <= set(figures)
    for name in figures:
        assert is_drawn_figure(report.folder / name), name


def test_a_report_replaces_an_earlier_one_with_all_its_figures(report):
    shutil.copytree(report.folder, "report")
    energy_figure = Path("report/figures/energy.png")
    assert energy_figure.exists()

    unmetered = stored(made_up_results([80, 60], [1, 2], source=None), "unmetered")
    recil.compare(unmetered, out="report")
    assert not energy_figure.exists()


def test_a_report_replaces_no_file_of_the_user():
    run = stored(made_up_results([80, 60], [1, 2]), "run")
    Path("summary.csv").write_text("mine")
    with pytest.raises(InputError, match=r"summary\.csv, which recil did not write"):
        recil.compare(run, out=".")
    assert Path("summary.csv").read_text() == "mine"


def test_names_stay_text_in_a_page_that_needs_nothing_else():
    for index, name in enumerate(AWKWARD_NAMES):
        results = made_up_results([80, 60 + index], [1, 2], data=f"/{name}", context=name)
        results.name = name
        results.tasks[1].classes = [name]
        results.tasks[1].flags = [name]
        results.tasks[1].metrics[f"accuracy/context/{name}"] = 50
        stored(results, f"runs/{name}")

    report = recil.compare("runs", out="report", price_per_kwh=1, currency="<b>")

    page = Page(report.page)
    for name in AWKWARD_NAMES:
        assert name in page.text
    assert not page.tags & {"b", "script"}
    assert all(address.startswith("data:") for address in page.addresses)
    for file in ("summary.csv", "tasks.csv"):
        rows = read_csv(report.folder / file)
        headings = list(rows[0])
        cells = headings + [cell for row in rows for cell in row.values()]
        assert "'=1+1" in cells
        assert "<img src=x>" in cells
        assert not any(cell.startswith("=") for cell in cells)
    for file in report.files:
        assert (report.folder / file).stat().st_size > 0, file
    assert is_drawn_figure(report.folder / "figures/overview.png")


def test_a_name_may_wrap_after_an_underscore_and_stays_text():
    assert _wrappable("<i>_box_16") == "&lt;i&gt;_<wbr>box_<wbr>16"


@pytest.mark.parametrize(
    ("values", "text"), [([44.7, 44.700001], "44.70"), ([43, 44, 45], "44.00 ± 1.00")]
)
def test_a_negligible_spread_is_not_shown(values, text):
    assert Spread.of(values).as_text("{:.2f}".format) == text


def test_a_formula_stays_text_even_where_a_semicolon_ends_a_cell(tmp_path):
    path = tmp_path / "table.csv"
    write_csv(path, [{"name": "a;=1+1", "also": " @x", "figure": -1.5}])
    assert read_csv(path) == [{"name": "a;'=1+1", "also": "' @x", "figure": "-1.5"}]


def ids_found_by(*names):
    return [run.results.id for run in collect_runs(names)]


@pytest.mark.publishes
def test_runs_are_found_by_folder_id_and_experiment_and_the_report_is_logged(photos, monkeypatch):
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "line 4")
    first = small_run(photos, [6], method="simplecil", seed=1, out="runs/1").results
    second = small_run(photos, [6], method="simplecil", seed=2, out="runs/2").results
    both_ids = [first.id, second.id]
    assert ids_found_by("runs") == both_ids
    assert ids_found_by("line 4") == both_ids
    assert ids_found_by() == both_ids
    assert ids_found_by("runs/1", "line 4") == both_ids

    report = recil.compare(log=True)
    client = MlflowClient()
    experiment_id = client.get_experiment_by_name("line 4").experiment_id
    newest = client.search_runs([experiment_id])[0]
    assert newest.data.tags["recil.finding"] == report.finding
    assert "report.html" in [file.path for file in client.list_artifacts(newest.info.run_id)]
    logged_figures = {file.path for file in client.list_artifacts(newest.info.run_id, "figures")}
    assert logged_figures == {file for file in report.files if file.startswith("figures/")}

    shutil.rmtree("runs")  # as for a colleague who shares only the store
    assert ids_found_by("line 4") == both_ids
    assert ids_found_by(second.mlflow["run_id"]) == [second.id]
    with pytest.raises(InputError, match="Did you mean line 4"):
        ids_found_by("line4")
