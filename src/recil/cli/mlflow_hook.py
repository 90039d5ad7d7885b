"""Starts the container for `mlflow run`. It is no command for users.

This runs in the Python of `mlflow run`, where recil need not be installed. So it may import only
what MLflow itself depends on.
"""

import os
import subprocess
import sys
from pathlib import Path
from typing import NoReturn

from recil.cli.docker import read_command_line
from recil.cli.exit_status import exit_status_of
from recil.cli.main import overview
from recil.workflows.container.mlflow_line import docker_arguments, parse_line
from recil.workflows.container.needs import plan_container


def _start_container() -> NoReturn:
    line = parse_line(sys.argv[1])
    security = subprocess.check_output(["docker", "info", "-f", "{{.SecurityOptions}}"])
    typed = read_command_line(overview, line.command)
    container = plan_container(typed, rootless_docker=b"rootless" in security)
    for volume in line.volumes:
        source = Path(volume.partition(":")[0])
        if source.name == "artifacts":
            source.mkdir(parents=True, exist_ok=True)  # Docker would make it as root
    arguments = docker_arguments(line, container, all(map(os.isatty, range(3))))
    os.execvpe("docker", arguments, {**os.environ, **container.environment})


if __name__ == "__main__":
    sys.exit(exit_status_of(_start_container))
