"""Finds the runs that users name: run folders, folders of them, run ids and experiments."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from recil.errors import InputError, suggest
from recil.files import absolute
from recil.logs import log
from recil.runs.folder import ANSWERS, RESULTS, SPLIT, Run
from recil.runs.link import FOLDER_TAG, ID_TAG, PARENT_TAG, STATUS_TAG, environment_link
from recil.runs.tracking.lookup import download_folder, existing_store, is_run_id, run_in_home

if TYPE_CHECKING:
    from mlflow.entities import Run as MlflowRun

    from recil.runs.tracking.store import Store


def collect_runs(names: Sequence[str | Path]) -> list[Run]:
    """Return the named runs, each once.

    Without names, return those of the MLflow experiment that new runs are published to.
    """
    if not names:
        link = environment_link()
        experiment = link.get("experiment_id") or link["experiment_name"]
        return _require_any(experiment, _runs_in_mlflow(experiment))

    by_id: dict[str, Run] = {}
    for name in names:
        for run in _require_any(name, _runs_named(name)):
            # Of two copies of a run, keep the one with more finished tasks.
            rival = by_id.get(run.results.id)
            if rival is None or len(run.results.tasks) >= len(rival.results.tasks):
                by_id[run.results.id] = run
    return list(by_id.values())


def runs_in(folder: Path) -> Iterator[Run]:
    """Yield the runs at any depth under `folder`. One that cannot be read causes a warning."""
    for path in sorted(folder.rglob(RESULTS)):
        try:
            yield Run.open(path.parent)
        except InputError as error:
            log.warning(f"a run is left out: {error.cause}")


def _require_any(name: str | Path, runs: list[Run]) -> list[Run]:
    if not runs:
        raise InputError(f"{name} holds no run.", "Name run folders, run ids or an experiment.")
    return runs


def _runs_named(name: str | Path) -> list[Run]:
    path = absolute(name)
    if path.is_file() or (path / RESULTS).exists():
        folder = path.parent if path.name == RESULTS else path
        return [Run.open(folder)]
    if runs := list(runs_in(path)):
        return runs
    if is_run_id(name) and (run := run_in_home(str(name))):
        return [run]
    return _runs_in_mlflow(str(name))


def _runs_in_mlflow(name: str) -> list[Run]:
    store = existing_store()
    if store is None:
        raise _unknown_name_error(name, experiments=[])
    runs = []
    with store.explaining():
        for mlflow_run in _search_mlflow(store, name):
            try:
                runs.append(_open_or_download(store, mlflow_run))
            except InputError as error:
                log.warning(f"{mlflow_run.info.run_name} is left out: {error.cause}")
    return runs


def _search_mlflow(store: "Store", name: str) -> "list[MlflowRun]":
    """Return the MLflow runs that `name` means, oldest first.

    It is the id of a run or of a study, or the name or id of an experiment.
    """
    named_run = store.find_run(name) if is_run_id(name) else None
    if named_run is None:
        newest_first = store.all_runs(_experiment_id(store, name))
    elif STATUS_TAG in named_run.data.tags:
        return [named_run]
    else:  # a study
        newest_first = store.all_runs(named_run.info.experiment_id, f"tags.{PARENT_TAG} = '{name}'")
    return [run for run in reversed(newest_first) if STATUS_TAG in run.data.tags]


def _experiment_id(store: "Store", name_or_id: str) -> str:
    experiments = store.client.search_experiments()
    ids_by_name = {experiment.name: experiment.experiment_id for experiment in experiments}
    if name_or_id in ids_by_name:
        return ids_by_name[name_or_id]
    if name_or_id in ids_by_name.values():
        return name_or_id
    raise _unknown_name_error(name_or_id, experiments=list(ids_by_name))


def _open_or_download(store: "Store", mlflow_run: "MlflowRun") -> Run:
    """Open an MLflow run's own folder if possible, and else a copy of MLflow's record of it."""
    tags = mlflow_run.data.tags
    with suppress(InputError):
        run = Run.open(Path(tags[FOLDER_TAG]))
        if run.results.id == tags[ID_TAG]:
            return run

    run_id = mlflow_run.info.run_id
    artifacts = {artifact.path for artifact in store.client.list_artifacts(run_id)}
    if RESULTS not in artifacts or not is_run_id(run_id):  # the id becomes part of a path
        raise InputError(f"Its folder is not here, and MLflow has no {RESULTS} of it.", "")
    copy = download_folder(run_id)
    for name in artifacts & {RESULTS, SPLIT, ANSWERS}:
        store.client.download_artifacts(run_id, name, str(copy))
    return Run.open(copy)


def _unknown_name_error(name: str, experiments: Sequence[str]) -> InputError:
    uri = environment_link()["tracking_uri"]
    return InputError(
        f"{name} is neither a folder with runs, nor a run or experiment in {uri}.",
        suggest(name, experiments, "Check the name, and MLFLOW_TRACKING_URI."),
    )
