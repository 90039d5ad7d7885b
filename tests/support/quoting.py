"""MLflow as it is, and with its `docker run` line quoted as in mlflow/mlflow#25971."""

import sys

import pytest

_QUOTING = """
import shlex, sys
from mlflow.cli import cli
from mlflow.projects.backend import local

plain = local._get_docker_command
local._get_docker_command = lambda **given: [shlex.quote(word) for word in plain(**given)]
sys.exit(cli(prog_name="mlflow"))
"""
AS_IT_IS = [sys.executable, "-m", "mlflow"]
QUOTING = [sys.executable, "-c", _QUOTING]

each_mlflow = pytest.mark.parametrize("mlflow", [AS_IT_IS, QUOTING], ids=["as it is", "quoting"])
