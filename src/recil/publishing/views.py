"""Stores the view of MLflow's UI in which the runs on one data set are compared.

MLflow keeps a view in a tag of its experiment, and a link names it by its key. The view chooses the
runs, the table's columns and the charts. All its field names are those of MLflow's page.
"""

import json
import re
from collections.abc import Collection
from pathlib import PurePath
from urllib.parse import urlencode

from mlflow import MlflowClient
from mlflow.entities import Run as MlflowRun
from mlflow.entities import RunTag

from recil import metric
from recil.publishing.owned import digest_of, is_users
from recil.reports.colours import colour_of

DATA_TAG = "recil.data"
SOURCE_TAG = "recil.energy_source"
_METHOD_TAG = "recil.method"
_COLOUR_TAG = "mlflow.runColor"
# Without this, MLflow opens an experiment on its page about traces.
_KIND_TAG = "mlflow.experimentKind"
_KIND = "custom_model_development"

_LONGEST_DATA_LABEL = 80
_SECTION = "recil"
# MLflow's own values. An older page takes a view as its whole state, and fails without them.
_PAGE_DEFAULTS: dict[str, object] = {
    "runsExpanded": {},
    "runsPinned": [],
    "runsHidden": [],
    "runsVisibilityMap": {},
    "groupBy": None,
    "groupsExpanded": {},
    "autoRefreshEnabled": True,
    "hideEmptyCharts": True,
    "startTime": "ALL",
    "lifecycleFilter": "Active",
    "modelVersionFilter": "All Runs",
    "datasetsFilter": [],
}
_COLUMNS = (
    f"tags.`{_METHOD_TAG}`",
    f"metrics.`{metric.SUMMARY_ACCURACY_AVG}`",
    f"metrics.`{metric.SUMMARY_ACCURACY_LAST}`",
    f"metrics.`{metric.SUMMARY_TEST_LAST}`",
    f"metrics.`{metric.SUMMARY_FORGETTING}`",
    f"metrics.`{metric.SUMMARY_ENERGY_NET_KWH}`",
    f"metrics.`{metric.SUMMARY_TIME_TRAIN_S}`",
    f"metrics.`{metric.SUMMARY_FLOPS_TRAIN}`",
    f"metrics.`{metric.MODEL_ONNX_MB}`",
    f"tags.`{SOURCE_TAG}`",
    "tags.`recil.upper_bound`",
)


def data_label(data: str | None) -> str:
    """Return a data set's name, in characters that need no quoting in a filter or a key."""
    name = PurePath(data or "").name[:_LONGEST_DATA_LABEL]
    return re.sub(r"[^\w-]+", "-", name) or "unnamed"


def label_run(client: MlflowClient, mlflow_run: MlflowRun, method: str, data: str) -> None:
    """Give a run the tags by which the view finds it, and its method's colour unless it has one."""
    tags = {_METHOD_TAG: method, DATA_TAG: data, _COLOUR_TAG: colour_of(method)}
    missing = [RunTag(key, value) for key, value in tags.items() if key not in mlflow_run.data.tags]
    if missing:
        client.log_batch(mlflow_run.info.run_id, tags=missing)


def view_route(experiment_id: str, data: str) -> str:
    """Return what follows the UI's address in the link to the table of the runs on `data`."""
    query = urlencode({"workflowType": "machine_learning", "viewStateShareKey": _key(data)})
    return f"#/experiments/{experiment_id}/runs?{query}"


def store_view(
    client: MlflowClient, experiment_id: str, data: str, energy_sources: Collection[str]
) -> None:
    """Store the view of the runs on `data`, unless the user has changed it.

    Its heading names these sources of energy, and those that they have named before.
    """
    tags = client.get_experiment(experiment_id).tags
    kind = tags.get(_KIND_TAG, "")
    if not kind or "inferred" in kind:  # MLflow's guess, and not a user's choice
        client.set_experiment_tag(experiment_id, _KIND_TAG, _KIND)

    view_tag = f"mlflow.sharedViewState.{_key(data)}"
    record_tag = f"recil.view.{data}"
    record = json.loads(tags.get(record_tag, "{}"))
    sources = sorted({*energy_sources, *record.get("energy_sources", ())} - {"none"})
    view = json.dumps(_view(data, sources), separators=(",", ":"))
    if view == tags.get(view_tag) or is_users(tags.get(view_tag), record.get("sha256")):
        return
    client.set_experiment_tag(experiment_id, view_tag, view)
    record = {"sha256": digest_of(view), "energy_sources": sources}
    client.set_experiment_tag(experiment_id, record_tag, json.dumps(record))


def _key(data: str) -> str:
    return f"recil-{data}"


def _view(data: str, energy_sources: Collection[str]) -> dict[str, object]:
    charts = [
        _line_chart(metric.ACCURACY_TOP1),
        _line_chart(metric.ENERGY_NET_KWH),
        _accuracy_against(metric.SUMMARY_ENERGY_NET_KWH),
        _line_chart(metric.TIME_TRAIN_S),
        _line_chart(metric.FLOPS_TRAIN),
        _line_chart(metric.MODEL_ONNX_MB),
        _line_chart(metric.FORGETTING),
        _accuracy_against(metric.SUMMARY_FLOPS_TRAIN),
        _line_chart(metric.POWER_W),
        _line_chart(metric.ACCURACY_TEST),
    ]
    for number, chart in enumerate(charts):
        chart |= {"uuid": f"recil-{number}", "metricSectionId": _SECTION, "deleted": False}
    heading = f"A step is a task. Source of the energy: {', '.join(energy_sources) or 'none'}"
    section = {"uuid": _SECTION, "name": heading, "display": True, "isReordered": True}
    return _PAGE_DEFAULTS | {
        # A filter also makes MLflow list a sweep's runs, which it would hide under their parent.
        "searchFilter": f"tags.`{DATA_TAG}` = '{data}'",
        "orderByKey": f"metrics.`{metric.SUMMARY_ACCURACY_AVG}`",
        "orderByAsc": False,
        "selectedColumns": _COLUMNS,
        "columnOrder": ["attributes.`Run Name`", *_COLUMNS, "runDateAndNestInfo", "duration"],
        "columnWidths": {column: _width_px(column) for column in _COLUMNS},
        "runsHiddenMode": "FIRST_20_RUNS",
        "compareRunCharts": charts,
        "compareRunSections": [section | {"columns": 3, "cardHeight": 300}],
        "isAccordionReordered": True,  # so that MLflow's own sections come after this one
    }


def _width_px(column: str) -> int:
    """Return the width at which MLflow shows a column's whole heading."""
    return 24 + 7 * len(column.split("`")[1])


def _line_chart(key: str) -> dict[str, object]:
    return {
        "type": "LINE",
        "metricKey": key,
        "xAxisKey": "step",
        "scaleType": "linear",
        "lineSmoothness": 0,
        "runsCountToCompare": 20,
    }


def _accuracy_against(cost_key: str) -> dict[str, object]:
    return {
        "type": "SCATTER",
        "xaxis": {"key": cost_key, "type": "METRIC"},
        "yaxis": {"key": metric.SUMMARY_ACCURACY_AVG, "type": "METRIC"},
        "runsCountToCompare": 100,
    }
