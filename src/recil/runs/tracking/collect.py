"""Finds the results that users name: run folders, folders of them, run ids and experiments."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from recil.runs.folder import RESULTS, Run
from recil.runs.results import Results
from recil.runs.tracking.link import FOLDER_TAG, ID_TAG, STATUS_TAG, environment_link
from recil.runs.tracking.lookup import RUN_ID, existing_store, run_in_home
from recil.support.errors import InputError, suggest
from recil.support.files import absolute
from recil.support.logs import log

if TYPE_CHECKING:
    from mlflow.entities import Run as MlflowRun

    from recil.runs.tracking.store import Store


def collect_results(names: Sequence[str | Path]) -> list[Results]:
    """Return the results of the named runs, each once.

    Without names, return those of the MLflow experiment that new runs are published to.
    """
    if not names:
        link = environment_link()
        name = link.get("experiment_id") or link["experiment_name"]
        return _require_any(name, list(_published(name)))
    found = [results for name in names for results in _require_any(name, _named(name))]
    # If there are two copies of a run, keep the one with more finished tasks.
    by_id = {results.id: results for results in found}
    return list((by_id | {one.id: one for one in sorted(found, key=_progress)}).values())


def _progress(results: Results) -> int:
    return len(results.tasks)


def _require_any(name: str | Path, found: list[Results]) -> list[Results]:
    if not found:
        raise InputError(f"{name} holds no run.", "Name run folders, run ids or an experiment.")
    return found


def _named(name: str | Path) -> list[Results]:
    path = absolute(name)
    if path.is_file() or (path / RESULTS).exists():
        return [Run.open(path.parent if path.name == RESULTS else path).results]
    if in_folder := list(_in_folder(path)):
        return in_folder
    if re.fullmatch(RUN_ID, str(name)) and (run := run_in_home(str(name))):
        return [run.results]
    return list(_published(str(name)))


def _in_folder(folder: Path) -> Iterator[Results]:
    for path in sorted(folder.rglob(RESULTS)):
        try:
            yield Run.open(path.parent).results
        except InputError as error:
            log.warning(f"a run is left out: {error.cause}")


def _published(name: str) -> Iterator[Results]:
    if (store := existing_store()) is None:
        raise _unknown(name, [])
    with store.explaining():
        for run in _mlflow_runs(store, name):
            try:
                yield _results_of(store, run)
            except InputError as error:
                log.warning(f"{run.info.run_name} is left out: {error.cause}")


def _mlflow_runs(store: "Store", name: str) -> "list[MlflowRun]":
    """Return the MLflow runs that `name` means: a run id, a study's id, or an experiment.

    An experiment may be given by its name or its id.
    """
    if re.fullmatch(RUN_ID, name) and (run := store.find_run(name)):
        if STATUS_TAG in run.data.tags:
            return [run]
        found = store.all_runs(run.info.experiment_id, f"tags.mlflow.parentRunId = '{name}'")
    else:
        experiments = {one.name: one.experiment_id for one in store.client.search_experiments()}
        if name not in (*experiments, *experiments.values()):
            raise _unknown(name, list(experiments))
        found = store.all_runs(experiments.get(name, name))
    return [run for run in reversed(found) if STATUS_TAG in run.data.tags]


def _results_of(store: "Store", run: "MlflowRun") -> Results:
    """Read an MLflow run's results from its folder if possible, else from MLflow's copy."""
    with suppress(InputError):
        results = Run.open(Path(run.data.tags[FOLDER_TAG])).results
        if results.id == run.data.tags[ID_TAG]:
            return results
    if RESULTS not in [file.path for file in store.client.list_artifacts(run.info.run_id)]:
        raise InputError(f"Its folder is not here, and MLflow has no {RESULTS} of it.", "")
    with TemporaryDirectory() as folder:
        store.client.download_artifacts(run.info.run_id, RESULTS, folder)
        return Run.open(Path(folder)).results


def _unknown(name: str, experiments: Sequence[str]) -> InputError:
    uri = environment_link()["tracking_uri"]
    return InputError(
        f"{name} is neither a folder with runs, nor a run or experiment in {uri}.",
        suggest(name, experiments, "Check the name, and MLFLOW_TRACKING_URI."),
    )
