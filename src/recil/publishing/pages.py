"""Logs what MLflow's pages show of a run: its data sets, its summary and its classes."""

import json

from mlflow import MlflowClient
from mlflow.entities import Dataset, DatasetInput, InputTag
from mlflow.entities import Run as MlflowRun

from recil.data.layout import as_text
from recil.publishing.description import as_markdown, markdown_table, set_description
from recil.reports.run_summary import details_of, summary_table
from recil.reports.wording import headline
from recil.runs.answers import TEST, VALIDATION, load_answers, worst_first
from recil.runs.folder import SPLIT, Run
from recil.runs.results import TaskRecord
from recil.runs.split_file import digest_of, read_split

_CLASS_TABLE = "classes.json"
_CLASS_COLUMNS = ("class", "photos_from", "photos", "accuracy", "interval_low", "interval_high")
_TABLES_TAG = "mlflow.loggedArtifacts"  # lists the artifacts that MLflow shows as tables


def fill_run_page(client: MlflowClient, mlflow_run: MlflowRun, run: Run) -> None:
    """Log the run's data sets, its summary as the description, and its table of classes."""
    results = run.results
    if (run.folder / SPLIT).exists():
        client.log_inputs(mlflow_run.info.run_id, _data_sets(run))
    if results.tasks:
        task = results.deployed_task or results.tasks[-1]
        blocks = [
            as_markdown(" ".join(headline(task))),
            markdown_table(summary_table(results)),
            *map(as_markdown, details_of(results, task)),
        ]
        set_description(client, mlflow_run, blocks)
        _log_class_table(client, mlflow_run, results.tasks[-1])


def _data_sets(run: Run) -> list[DatasetInput]:
    settings = run.results.typed_settings
    split = read_split(run)
    digest = digest_of(f"{photo.class_name} {photo.split} {photo.digest}" for photo in split.photos)
    counts = {"classes": len(split.classes), "train": len(split.train), "val": len(split.val)}
    data_sets = [_data_set(settings.data, "training", digest, counts)]

    last_task = len(run.results.tasks) - 1
    if settings.test and (answers := load_answers(run.answers_file(last_task), TEST)):
        digest = digest_of(f"{answer.truth} {answer.digest}" for answer in answers)
        data_sets.append(_data_set(settings.test, "testing", digest, {"test": len(answers)}))
    return data_sets


def _data_set(path: str, purpose: str, digest: str, counts: dict[str, int]) -> DatasetInput:
    uri = as_text(path)
    data_set = Dataset(
        name=uri.rpartition("/")[2],
        digest=digest,
        source_type="local",
        source=json.dumps({"uri": uri}),
        profile=json.dumps(counts),
    )
    return DatasetInput(data_set, [InputTag("mlflow.data.context", purpose)])


def _log_class_table(client: MlflowClient, mlflow_run: MlflowRun, task: TaskRecord) -> None:
    rows = _class_rows(task)
    if not rows:
        return
    # `log_table` would append to the table of an earlier update, so its two steps are here.
    run_id = mlflow_run.info.run_id
    client.log_dict(run_id, {"columns": _CLASS_COLUMNS, "data": rows}, _CLASS_TABLE)
    tables = json.loads(mlflow_run.data.tags.get(_TABLES_TAG, "[]"))
    entry = {"path": _CLASS_TABLE, "type": "table"}
    if entry not in tables:
        client.set_tag(run_id, _TABLES_TAG, json.dumps([*tables, entry]))


def _class_rows(task: TaskRecord) -> list[list[object]]:
    by_photo_set = {TEST: task.test_accuracy_by_class, VALIDATION: task.accuracy_by_class}
    rows: list[list[object]] = []
    for photo_set, by_class in by_photo_set.items():
        for name, score in worst_first(by_class).items():
            percentages = [round(value, 1) for value in (score.accuracy, *score.interval)]
            rows.append([name, photo_set, score.photos, *percentages])
    return rows
