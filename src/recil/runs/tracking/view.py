"""Stores a view of MLflow's table of runs that shows accuracy and energy.

MLflow's links cannot name columns. They can name a view that is stored as an experiment's tag:
`?viewStateShareKey=recil`.
"""

import json

from mlflow import MlflowClient

from recil import metric

_VIEW_TAG = "mlflow.sharedViewState.recil"
_COLUMNS = [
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
    if _VIEW_TAG not in client.get_experiment(experiment_id).tags:
        client.set_experiment_tag(
            experiment_id, _VIEW_TAG, json.dumps({"selectedColumns": _COLUMNS})
        )
