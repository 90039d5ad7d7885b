"""Starts the container for `mlflow run`. It is no command for users.

It takes `--line` and MLflow's `docker run` line from MLproject's shortcut, or `--parts` and a JSON
object from the project backend. It runs in the Python of `mlflow run`, where recil's dependencies
need not be installed. So it may import only what MLflow itself depends on.
"""

import json
import os
import sys
from pathlib import Path
from typing import NoReturn

from recil.cli.docker import read_command_line
from recil.cli.exit_status import exit_status_of
from recil.cli.main import overview
from recil.workflows.container.mlflow_line import (
    MlflowLine,
    docker_arguments,
    parse_line,
    running_engine,
)
from recil.workflows.container.needs import plan_container
from recil.workflows.container.ownership import reclaim_artifact_folders


def _start_container() -> NoReturn:
    form, text = sys.argv[1:]
    line = parse_line(text) if form == "--line" else MlflowLine(**json.loads(text))
    engine, typed = running_engine(), read_command_line(overview, line.command)
    reclaim_artifact_folders()
    container = plan_container(typed, engine.is_rootless)
    for volume in line.volumes:
        source = Path(volume.partition(":")[0])
        if source.name == "artifacts":
            source.mkdir(parents=True, exist_ok=True)  # Docker would make it as root
    arguments = docker_arguments(line, container, all(map(os.isatty, range(3))), engine.is_podman)
    os.execvpe("docker", arguments, {**os.environ, **container.environment})


if __name__ == "__main__":
    sys.exit(exit_status_of(_start_container))
