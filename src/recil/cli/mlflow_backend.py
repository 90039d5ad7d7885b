"""The project backend of `mlflow run --backend recil`.

It starts the container with whatever the command needs of the host, wherever that lies.
"""

import shlex
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mlflow import MlflowClient
from mlflow.exceptions import ExecutionException
from mlflow.projects import utils
from mlflow.projects.backend import AbstractBackend
from mlflow.projects.submitted_run import SubmittedRun

from recil.cli.docker import read_command_line
from recil.cli.exit_status import explaining_usage
from recil.cli.main import overview
from recil.container.launcher import run_container
from recil.container.plan import plan_container
from recil.errors import RecilError


class FinishedRun(SubmittedRun):  # type: ignore[misc]
    """What a backend must return. Its container has ended already."""

    def __init__(self, run_id: str) -> None:
        self._run_id = run_id

    @property
    def run_id(self) -> str:
        return self._run_id

    def wait(self) -> bool:
        return True

    def get_status(self) -> str:
        return "FINISHED"

    def cancel(self) -> None:
        """There is nothing left to cancel."""


class ContainerBackend(AbstractBackend):  # type: ignore[misc]
    def run(
        self,
        project_uri: str,
        entry_point: str,
        params: Mapping[str, Any],
        version: str | None,
        backend_config: Mapping[str, Any],
        tracking_uri: str,
        experiment_id: str,
    ) -> FinishedRun:
        """Run the entry point to its end, since `mlflow run` does not wait for a backend's run."""
        folder = utils.fetch_and_validate_project(project_uri, version, entry_point, params)
        project = utils.load_project(folder)
        if not project.docker_env:
            raise ExecutionException(f"{project_uri} has no container. Leave --backend out.")
        given_id = backend_config.get(utils.MLFLOW_LOCAL_BACKEND_RUN_ID_CONFIG)
        run_id = utils.get_or_create_run(
            given_id, project_uri, experiment_id, folder, version, entry_point, params
        ).info.run_id
        client = MlflowClient()
        client.set_tag(run_id, "mlflow.project.env", "docker")
        command = project.get_entry_point(entry_point).compute_command(params, storage_dir=None)

        exit_status = 1
        try:
            exit_status = _run_in_container(
                shlex.split(command),
                Path(folder, "src/recil"),
                project.docker_env["image"],
                backend_config[utils.PROJECT_DOCKER_ARGS] or {},
                utils.get_run_env_vars(run_id, experiment_id),
            )
        finally:
            if client.get_run(run_id).info.status == "RUNNING":  # recil has not ended it
                client.set_terminated(run_id, "FAILED" if exit_status else "FINISHED")
        if exit_status:
            raise ExecutionException(f"Run (ID '{run_id}') failed")
        return FinishedRun(run_id)


def _run_in_container(
    command: list[str],
    package: Path,
    image: str,
    flags: Mapping[str, str | bool],
    run_variables: Mapping[str, str],
) -> int:
    try:
        with explaining_usage():
            line = read_command_line(overview, command)
        plan = plan_container(line, package, run_variables)
        return run_container(plan, command, flags, image)
    except RecilError as error:
        print(f"recil: {error}", file=sys.stderr)
        return error.exit_status
