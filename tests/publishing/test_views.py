"""What recil stores for MLflow's views, and what it leaves to the user."""

import json
from uuid import uuid4

import pytest
from mlflow import MlflowClient

import recil
from recil.cli.main import main
from recil.config.presets import BUILT_IN_METHODS
from recil.publishing.metrics import log_power
from recil.publishing.ui import comparison_routes
from recil.publishing.views import data_label, label_run, store_view
from recil.reports.colours import colour_of
from recil.runs.folder import Run
from recil.runs.link import environment_link
from tests.support.results import made_up_results, stored
from tests.support.runs import series, small_run

VIEW = "mlflow.sharedViewState.recil-parts"


@pytest.fixture
def client():
    return MlflowClient()


@pytest.fixture
def experiment(client, monkeypatch):
    experiment_id = client.create_experiment(uuid4().hex)
    monkeypatch.setenv("MLFLOW_EXPERIMENT_ID", experiment_id)
    return experiment_id


def test_a_view_names_every_source_of_its_energy(client, experiment):
    store_view(client, experiment, "parts", ["shelly"])
    store_view(client, experiment, "parts", ["estimate", "none"])
    view = client.get_experiment(experiment).tags[VIEW]
    (section,) = json.loads(view)["compareRunSections"]
    assert section["name"].endswith("energy: estimate, shelly")
    assert len(view) < 5000  # the most that a tag holds


def test_what_a_user_has_set_stays(client, experiment):
    store_view(client, experiment, "parts", ["shelly"])
    client.set_experiment_tag(experiment, VIEW, "{}")
    client.set_experiment_tag(experiment, "mlflow.experimentKind", "genai_development")
    run = client.create_run(experiment, tags={"mlflow.runColor": "#123456"})

    store_view(client, experiment, "parts", ["estimate"])
    label_run(client, run, "der", "parts")

    tags = client.get_experiment(experiment).tags
    assert tags[VIEW] == "{}"
    assert tags["mlflow.experimentKind"] == "genai_development"
    assert client.get_run(run.info.run_id).data.tags["mlflow.runColor"] == "#123456"


def test_each_data_set_has_its_view_also_for_an_earlier_releases_runs(client, experiment):
    for started_ms, data in enumerate(["/mnt/bolts", '/mnt/Bob\'s "parts"'], start=1):
        run = client.create_run(experiment, started_ms, tags={"recil.status": "finished"})
        client.log_param(run.info.run_id, "settings.data", data)
        client.log_param(run.info.run_id, "settings.method", "der")
    client.create_run(experiment)  # not recil's

    routes = comparison_routes(environment_link())

    assert list(routes) == ["Bob-s-parts-", "bolts"]
    for data in routes:
        view = json.loads(client.get_experiment(experiment).tags[f"{VIEW[:-5]}{data}"])
        (shown,) = client.search_runs([experiment], view["searchFilter"])
        assert data_label(shown.data.params["settings.data"]) == data
        assert shown.data.tags["mlflow.runColor"] == colour_of("der")


def test_ui_says_that_a_store_is_missing_and_does_not_create_it(monkeypatch, tmp_path, capsys):
    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    assert main(["ui"]) == 2
    assert "has no run" in capsys.readouterr().err
    assert not (tmp_path / "mlflow.db").exists()


def test_built_in_methods_have_colours_of_their_own():
    methods = [*BUILT_IN_METHODS, "learn"]
    assert len({colour_of(method) for method in methods}) == len(methods)


def test_the_power_trace_has_each_seconds_mean_and_grows_with_the_run(client, experiment):
    run = Run.open(stored(made_up_results([80], [1]), "run"))
    run_id = client.create_run(experiment).info.run_id
    readings = ["1000.0,60,,", "1000.5,80,,", "1001.0,100,,", "1002.2,,,", "1060.0,90,,"]
    for count in (3, 3, 5):
        (run.folder / "power.csv").write_text("\n".join([*readings[:count], ""]))
        log_power(client, run_id, run)
    points = client.get_metric_history(run_id, "power/meter_w")
    assert sorted((point.step, point.value) for point in points) == [(0, 70), (1, 100), (60, 90)]


@pytest.mark.publishes
def test_a_logged_model_has_its_method_task_and_metrics(photos, client, experiment):
    run = small_run(photos, [2, 2], method="simplecil")
    (model,) = client.search_logged_models([experiment])
    assert model.params == {"method": "simplecil", "task": "1"}
    metrics = {point.key: point.value for point in model.metrics}
    assert metrics["accuracy/top1"] == series(run, "accuracy/top1")[1]
    assert metrics["model/onnx_mb"] == (run.folder / "model.onnx").stat().st_size / 1e6


def test_a_comparisons_run_has_the_verdict_the_table_and_the_choices_figures(client, experiment):
    der = stored(made_up_results([90, 80], [2, 2], method="der"), "der")
    podnet = stored(made_up_results([60, 50], [1, 1], method="podnet"), "podnet")
    recil.compare(der, podnet, out="report", log=True)
    (parent,) = client.search_runs([experiment])
    description = parent.data.tags["mlflow.note.content"]
    assert description.startswith("Choose der.")
    assert "| podnet | 55.0% | 50.0% |" in description
    assert "figures/overview.png" in description
    assert parent.data.metrics["choice/energy_net_kwh"] == 4


def test_ui_creates_no_experiment_for_a_mistyped_name(client, monkeypatch):
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "mistyped")
    assert main(["ui"]) == 2
    assert client.get_experiment_by_name("mistyped") is None
