"""Finds the runs that users name: run folders, folders of them, run ids and experiments."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from recil.errors import InputError, suggest
from recil.files import absolute
from recil.host import home_folder
from recil.logs import log
from recil.runs.folder import ANSWERS, RESULTS, SPLIT, Run
from recil.runs.link import FOLDER_TAG, ID_TAG, PARENT_TAG, STATUS_TAG, environment_link
from recil.runs.tracking.lookup import RUN_ID, existing_store, run_in_home

if TYPE_CHECKING:
    from mlflow.entities import Run as MlflowRun

    from recil.runs.tracking.store import Store


def collect_runs(names: Sequence[str | Path]) -> list[Run]:
    """Return the named runs, each once.

    Without names, return those of the MLflow experiment that new runs are published to.
    """
    if not names:
        link = environment_link()
        name = link.get("experiment_id") or link["experiment_name"]
        return _require_any(name, list(_published(name)))
    found = [run for name in names for run in _require_any(name, _named(name))]
    # If there are two copies of a run, keep the one with more finished tasks.
    by_id = {run.results.id: run for run in found}
    return list((by_id | {one.results.id: one for one in sorted(found, key=_progress)}).values())


def _progress(run: Run) -> int:
    return len(run.results.tasks)


def _require_any(name: str | Path, found: list[Run]) -> list[Run]:
    if not found:
        raise InputError(f"{name} holds no run.", "Name run folders, run ids or an experiment.")
    return found


def _named(name: str | Path) -> list[Run]:
    path = absolute(name)
    if path.is_file() or (path / RESULTS).exists():
        return [Run.open(path.parent if path.name == RESULTS else path)]
    if in_folder := list(runs_in(path)):
        return in_folder
    if re.fullmatch(RUN_ID, str(name)) and (run := run_in_home(str(name))):
        return [run]
    return list(_published(str(name)))


def runs_in(folder: Path) -> Iterator[Run]:
    for path in sorted(folder.rglob(RESULTS)):
        try:
            yield Run.open(path.parent)
        except InputError as error:
            log.warning(f"a run is left out: {error.cause}")


def _published(name: str) -> Iterator[Run]:
    if (store := existing_store()) is None:
        raise _unknown(name, [])
    with store.explaining():
        for run in _mlflow_runs(store, name):
            try:
                yield _opened(store, run)
            except InputError as error:
                log.warning(f"{run.info.run_name} is left out: {error.cause}")


def _mlflow_runs(store: "Store", name: str) -> "list[MlflowRun]":
    """Return the MLflow runs that `name` means: a run id, a study's id, or an experiment.

    An experiment may be given by its name or its id.
    """
    if re.fullmatch(RUN_ID, name) and (run := store.find_run(name)):
        if STATUS_TAG in run.data.tags:
            return [run]
        found = store.all_runs(run.info.experiment_id, f"tags.{PARENT_TAG} = '{name}'")
    else:
        experiments = {one.name: one.experiment_id for one in store.client.search_experiments()}
        if name not in (*experiments, *experiments.values()):
            raise _unknown(name, list(experiments))
        found = store.all_runs(experiments.get(name, name))
    return [run for run in reversed(found) if STATUS_TAG in run.data.tags]


def _opened(store: "Store", published: "MlflowRun") -> Run:
    """Open an MLflow run's own folder if possible, and else a copy of MLflow's record of it."""
    with suppress(InputError):
        run = Run.open(Path(published.data.tags[FOLDER_TAG]))
        if run.results.id == published.data.tags[ID_TAG]:
            return run
    run_id = published.info.run_id
    artifacts = {file.path for file in store.client.list_artifacts(run_id)}
    if RESULTS not in artifacts or not re.fullmatch(RUN_ID, run_id):
        raise InputError(f"Its folder is not here, and MLflow has no {RESULTS} of it.", "")
    copy = home_folder(f"downloads/runs/{run_id}")
    for name in artifacts & {RESULTS, SPLIT, ANSWERS}:
        store.client.download_artifacts(run_id, name, str(copy))
    return Run.open(copy)


def _unknown(name: str, experiments: Sequence[str]) -> InputError:
    uri = environment_link()["tracking_uri"]
    return InputError(
        f"{name} is neither a folder with runs, nor a run or experiment in {uri}.",
        suggest(name, experiments, "Check the name, and MLFLOW_TRACKING_URI."),
    )
