"""The MLflow project backend of `mlflow run --backend recil`.

It starts the project's container with the folders, the GPU, the network and the identity that the
run needs. It may import only what MLflow itself depends on.
"""

import json
import os
import shlex
import subprocess
import sys
from collections.abc import Mapping
from typing import Any

from mlflow import MlflowClient
from mlflow.exceptions import ExecutionException
from mlflow.projects import utils
from mlflow.projects.backend import AbstractBackend
from mlflow.projects.submitted_run import LocalSubmittedRun

from recil.runs.link import local_folder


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
    ) -> LocalSubmittedRun:
        """Run the entry point to its end, since `mlflow run` does not wait for a backend's run."""
        folder = utils.fetch_and_validate_project(project_uri, version, entry_point, params)
        project = utils.load_project(folder)
        if not project.docker_env:
            raise ExecutionException(f"{project_uri} has no container. Leave --backend out.")
        run = utils.get_or_create_run(
            backend_config.get(utils.MLFLOW_LOCAL_BACKEND_RUN_ID_CONFIG),
            project_uri,
            experiment_id,
            folder,
            version,
            entry_point,
            params,
        ).info
        flags = _docker_flags(backend_config[utils.PROJECT_DOCKER_ARGS] or {})
        command = project.get_entry_point(entry_point).compute_command(params, storage_dir=None)
        artifacts = local_folder(run.artifact_uri)
        parts = {
            "docker_run": ["docker", "run", "--rm", *flags],
            "volumes": [f"{artifacts}:{artifacts}"] if artifacts else [],
            "image": project.docker_env["image"],
            "command": shlex.split(command),
        }
        # With the project's own code, which the image is checked against.
        environment = {"PYTHONPATH": f"{folder}/src"}
        environment |= utils.get_run_env_vars(run.run_id, experiment_id)
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "recil.cli.mlflow_hook", "--parts", json.dumps(parts)],
            env=os.environ | environment,
        )
        MlflowClient().set_tag(run.run_id, "mlflow.project.env", "docker")
        _wait_for(process, run.run_id)
        return LocalSubmittedRun(run.run_id, process)


def _docker_flags(arguments: Mapping[str, str | bool]) -> list[str]:
    flags = []
    for name, value in arguments.items():
        flags.append(f"-{name}" if len(name) == 1 else f"--{name}")
        flags += [] if value is True else [str(value)]
    return flags


def _wait_for(process: subprocess.Popen[bytes], run_id: str) -> None:
    """Wait for the container, and end the MLflow run if recil in it has not."""
    try:
        process.wait()
    finally:
        process.terminate()  # after Ctrl-C, the run is given the time to save itself
        has_failed = process.wait() != 0
        if MlflowClient().get_run(run_id).info.status == "RUNNING":
            MlflowClient().set_terminated(run_id, "FAILED" if has_failed else "FINISHED")
    if has_failed:
        raise ExecutionException(f"Run (ID '{run_id}') failed")
