#!/usr/bin/env bash
# Called by local/MLproject with the process id of `mlflow run`, then recil's arguments.
# Runs this clone's code, in the folder where the user typed rather than in local/.
set -euo pipefail
PYTHONPATH="$(cd .. && pwd)/src"
export PYTHONPATH
caller=$1
shift

# An environment that MLflow has activated changes PATH, and comes first.
# Otherwise it is the one that MLflow is in.
python=python3
if grep -qszxF "PATH=$PATH" "/proc/$caller/environ"; then
    IFS= read -r -d '' python <"/proc/$caller/cmdline"
fi
if [[ -e /proc/$caller ]]; then
    cd -P "/proc/$caller/cwd"
else
    cd "$("$python" -c "import psutil; print(psutil.Process($caller).cwd())")"
fi
exec "$python" -P -m recil "$@"
