#!/usr/bin/env bash
# Tracks the three examples and runs a built-in method, in the current folder, and compares them.
# AVALANCHE_PYTHON is the Python of an environment with avalanche-lib and recil or recil-station.
set -euo pipefail
examples=$(dirname "$0")

# Give RECIL_METER your plug's address in place of these lines.
export RECIL_HOME=$PWD/home  # so that the simulated plug's baseline is not kept
coproc PLUG { exec recil plug-sim --port 0; }
trap 'kill "$PLUG_PID"' EXIT
read -r -a words <&"${PLUG[0]}"
export RECIL_METER=${words[-1]}

recil baseline

python "$examples/pytorch_loop.py"

WANDB_MODE=disabled "${AVALANCHE_PYTHON:-python}" "$examples/avalanche_strategy.py"
recil sync runs/avalanche-ewc  # for an environment that has no MLflow

recil track --method pycil-joint --log-format pycil --data digits --seed 1 --out runs/pycil-joint \
    -- python "$examples/pycil_style.py"

python "$examples/digits.py"
recil run custom --data digits --increments 2... --method icarl --profile quick --image-size 16 \
    --epoch-scale 0.2 --inference-seconds 0 --out runs/icarl

recil compare runs --country DE --out report
