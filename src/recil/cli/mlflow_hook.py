"""Starts the container for `mlflow run`. It is no command for users.

It takes `--line` and MLflow's `docker run` line from MLproject's shortcut, or `--parts` and a JSON
object from the project backend. It runs in the Python of `mlflow run`, where recil's dependencies
need not be installed. So it may import only what MLflow itself depends on.
"""

import json
import sys
from typing import NoReturn

from recil.cli.docker import read_command_line
from recil.cli.exit_status import exit_status_of
from recil.cli.main import overview
from recil.container.engine import DockerLine, start_container
from recil.container.mlflow_line import parse_line


def _start_container() -> NoReturn:
    form, text = sys.argv[1:]
    line = parse_line(text) if form == "--line" else DockerLine(**json.loads(text))
    start_container(line, read_command_line(overview, line.command))


if __name__ == "__main__":
    sys.exit(exit_status_of(_start_container))
