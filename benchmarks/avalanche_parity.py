"""recil's LwF, EWC, BiC and DER++ beside Avalanche's, on a protocol that both run alike.

    make .venv-avalanche/.installed
    python -m benchmarks.avalanche_parity cifar100-100 OUT [METHOD]...

Three tasks of five classes, `tiny` from scratch, 15 epochs of SGD at a constant rate, no
augmentation, and 300 random exemplars. Fine-tuning shows what the others gain.
"""

import os
import subprocess
import sys
from pathlib import Path
from statistics import fmean

import recil
from recil.runs.folder import Run

ROOT = Path(__file__).parents[1]
SEEDS = (1, 2)
SCHEDULE = {"epochs": 15, "milestones": [], "lr": 0.02, "momentum": 0.9, "weight_decay": 0}
CORRECTION = {"epochs": 200, "milestones": [50, 100, 150], "lr": 0.01}
METHOD_SETTINGS = {
    "finetune": {},
    "lwf": {},
    "ewc": {"penalty_weight": 100, "fisher_limit": 1e9},
    "bic": {"correction": CORRECTION},
    "derpp": {"replays": 1},
}


def with_recil(photos, method, seed, out):
    recil.run(
        "custom",
        data=photos,
        profile="quick",
        increments=[5, 5, 5],
        method=method,
        method_settings={"first": SCHEDULE, "later": SCHEDULE, **METHOD_SETTINGS[method]},
        epoch_scale=1,
        augment="none",
        memory_total=300,
        exemplars="random",
        precision="fp32",
        meter="none",
        inference_seconds=0,
        seed=seed,
        out=out,
    )


def with_avalanche(photos, method, seed, out):
    python = ROOT / ".venv-avalanche/bin/python"
    program = ROOT / "benchmarks/avalanche_methods.py"
    environment = os.environ | {"PYTHONPATH": str(ROOT / "src"), "WANDB_MODE": "disabled"}
    subprocess.run([python, program, photos, method, str(seed), out], env=environment, check=True)


def report(learn, photos, method, folder):
    """Run each seed unless its run is there, and print the last and the average accuracy."""
    summaries = []
    for seed in SEEDS:
        out = folder / f"{learn.__name__}-{method}-{seed}"
        if not out.exists():
            learn(photos, method, seed, out)
        summaries.append(Run.open(out).results.summary)

    cells = []
    for key in ("summary/accuracy_last", "summary/accuracy_avg"):
        values = [summary[key] for summary in summaries]
        cells.append(f"{fmean(values):.1f} ({', '.join(f'{value:.1f}' for value in values)})")
    print(f"| `{method}` | {learn.__name__} | {' | '.join(cells)} |", flush=True)


def main(photos, folder, *methods):
    for method in methods or [*METHOD_SETTINGS, "bic-mended"]:
        if method in METHOD_SETTINGS:
            report(with_recil, photos, method, Path(folder).absolute())
        report(with_avalanche, photos, method, Path(folder).absolute())


if __name__ == "__main__":
    main(*sys.argv[1:])
