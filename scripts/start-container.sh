#!/usr/bin/env bash
# Called by MLproject with MLflow's `docker run` line, which src/recil/cli/mlflow_hook.py completes.
set -euo pipefail
export PYTHONPATH="$PWD/src"

# Our parent is `mlflow run`. The user's paths start in its folder, and its Python has what we import.
cd -P "/proc/$PPID/cwd"
IFS= read -r -d '' python <"/proc/$PPID/cmdline"
exec "$python" -P -m recil.cli.mlflow_hook "$1"
