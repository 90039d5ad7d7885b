"""Logs what MLflow's pages show of a run: its data sets, classes, headline and table columns."""

import json

from mlflow import MlflowClient
from mlflow.entities import Dataset, DatasetInput, InputTag
from mlflow.entities import Run as MlflowRun

from recil import metric
from recil.data.layout import as_text
from recil.publishing.description import describe
from recil.reports.wording import headline
from recil.runs.answers import TEST, VALIDATION, load_answers, worst_first
from recil.runs.folder import SPLIT, Run
from recil.runs.results import TaskRecord
from recil.runs.split_file import digest_of, read_split

CLASS_TABLE = "classes.json"
_TABLES_TAG = "mlflow.loggedArtifacts"
_COLUMNS = ("class", "photos_from", "photos", "accuracy", "interval_low", "interval_high")


def log_evidence(client: MlflowClient, published: MlflowRun, run: Run) -> None:
    run_id, tasks = published.info.run_id, run.results.tasks
    if (run.folder / SPLIT).exists():
        client.log_inputs(run_id, _data_sets(run))
    if not tasks:
        return
    describe(client, published, " ".join(headline(run.results.deployed_task or tasks[-1])))
    if rows := _class_rows(tasks[-1]):
        # `log_table` would append to the table of an earlier update, so its two steps are here.
        client.log_dict(run_id, {"columns": _COLUMNS, "data": rows}, CLASS_TABLE)
        tables = json.loads(published.data.tags.get(_TABLES_TAG, "[]"))
        if (entry := {"path": CLASS_TABLE, "type": "table"}) not in tables:
            client.set_tag(run_id, _TABLES_TAG, json.dumps([*tables, entry]))


def _data_sets(run: Run) -> list[DatasetInput]:
    recipe, split = run.results.typed_settings, read_split(run)
    counts = {"classes": len(split.classes), "train": len(split.train), "val": len(split.val)}
    digest = digest_of(f"{one.class_name} {one.split} {one.digest}" for one in split.photos)
    inputs = [_input(recipe.data, "training", digest, counts)]
    if recipe.test and (tested := load_answers(run.answers_file(len(run.results.tasks) - 1), TEST)):
        digest = digest_of(f"{one.truth} {one.digest}" for one in tested)
        inputs.append(_input(recipe.test, "testing", digest, {"test": len(tested)}))
    return inputs


def _input(path: str, context: str, digest: str, counts: dict[str, int]) -> DatasetInput:
    name, source = as_text(path).rpartition("/")[2], json.dumps({"uri": as_text(path)})
    data_set = Dataset(name, digest, "local", source, profile=json.dumps(counts))
    return DatasetInput(data_set, [InputTag("mlflow.data.context", context)])


def _class_rows(task: TaskRecord) -> list[list[object]]:
    tables = {TEST: task.test_accuracy_by_class, VALIDATION: task.accuracy_by_class}
    return [
        [name, photos, one.photos, *(round(value, 1) for value in (one.accuracy, *one.interval))]
        for photos, by_class in tables.items()
        for name, one in worst_first(by_class).items()
    ]


_VIEW_TAG = "mlflow.sharedViewState.recil"
_VIEW_COLUMNS = [
    *(
        f"metrics.`{key}`"
        for key in (
            metric.SUMMARY_TEST_LAST,
            metric.SUMMARY_ACCURACY_LAST,
            metric.SUMMARY_ENERGY_NET_KWH,
            metric.SUMMARY_TIME_TRAIN_S,
        )
    ),
    "tags.`recil.upper_bound`",
    "tags.`recil.energy_source`",
]


def store_view(client: MlflowClient, experiment_id: str) -> None:
    """Store the view that `?viewStateShareKey=recil` names, as a link cannot name columns."""
    if _VIEW_TAG not in client.get_experiment(experiment_id).tags:
        client.set_experiment_tag(
            experiment_id, _VIEW_TAG, json.dumps({"selectedColumns": _VIEW_COLUMNS})
        )
