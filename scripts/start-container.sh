#!/usr/bin/env bash
# Called by MLproject with MLflow's `docker run` line, which src/recil/cli/mlflow_hook.py completes.
set -euo pipefail
export PYTHONPATH="$PWD/src"

# Our parent is `mlflow run`. The user's paths start in its folder, and its Python has what we import.
cd -P "/proc/$PPID/cwd"
IFS= read -r -d '' python <"/proc/$PPID/cmdline"
if ! "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
    echo "recil: MLflow runs in $("$python" --version), and recil needs 3.11 or newer there." >&2
    echo "Install MLflow for a newer Python, such as by: uv tool install --python 3.11 mlflow" >&2
    exit 2
fi
exec "$python" -P -m recil.cli.mlflow_hook --line "$1"
