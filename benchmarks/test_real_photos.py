"""Time and accuracy on grocery81: `learn` beside a plain timm script, and frozen early stages."""

import json
import statistics
from pathlib import Path

import pytest

import recil
from benchmarks.commands import python, recil_command
from benchmarks.learner import DEVICE
from benchmarks.ratios import FIGURES
from recil.config.presets import RECOMMENDED
from recil.models.build import build_backbone
from recil.training.engine import has_bf16

SCRIPT, MODEL, GOAL = Path(__file__).with_name("timm_finetuning.py"), "resnet18.a1_in1k", 70
LEARNED = {
    "learn": [],
    # The default's time without its download. The weights' values do not change the work.
    "learn with random weights": ["--pretrained", "false"],
    "learn on ResNet-18": ["--backbone", f"timm:{MODEL}"],
}
SEEDS = 1, 2, 3


@pytest.mark.parametrize("name", LEARNED)
def test_time_to_accuracy_of_learn(name, real_photos, tmp_path):
    """The time is that of the whole command, with nothing decoded yet."""
    if name == "learn":
        try:
            build_backbone(RECOMMENDED["backbone"], True, RECOMMENDED["image_size"])
        except recil.InputError as error:
            pytest.skip(error.cause)
    options = [*LEARNED[name], "--meter", "none", "--out", tmp_path / "run"]
    FIGURES[f"time of {name}"] = (
        recil_command("learn", real_photos, "--validation", "split", *options).wall_s,
        "s",
    )
    summary = json.loads((tmp_path / "run/results.json").read_text())["summary"]
    FIGURES[f"accuracy of {name}"] = (summary["summary/accuracy_last"], "%")


@pytest.mark.parametrize("precision", ["fp32", "bf16"] if has_bf16(DEVICE) else ["fp32"])
def test_time_to_accuracy_of_timm(precision, real_photos, downloads):
    options = ["--until", GOAL, "--downloads", downloads] + ["--bf16"] * (precision == "bf16")
    epochs = python(SCRIPT, real_photos, MODEL, 128, *options).output.splitlines()
    units = {"epochs": "epochs", "time": "s", "accuracy": "%"}
    for figure, (kind, unit) in zip(epochs[-1].split(), units.items(), strict=True):
        FIGURES[f"{kind} of timm, {precision}"] = (float(figure), unit)


@pytest.mark.parametrize("method", ["podnet", "replay"])
def test_frozen_stages(method, real_photos, tmp_path):
    classes = sorted(folder.name for folder in (real_photos / "train").iterdir())[1::4]
    (tmp_path / "classes.txt").write_text("\n".join(classes))
    summaries = {0: [], 2: []}
    for seed in SEEDS:
        for stages, own in summaries.items():
            run = recil.run(
                "custom",
                data=real_photos,
                class_order=tmp_path / "classes.txt",
                increments=[10, 5, 5],
                image_size=96,
                method=method,
                method_settings={"frozen_stages": stages},
                seed=seed,
                meter="none",
            )
            own.append(run.results.summary)
    for stages, own in summaries.items():
        for key, unit in (("time_train_s", "s"), ("accuracy_avg", "%"), ("accuracy_last", "%")):
            mean = statistics.fmean(summary[f"summary/{key}"] for summary in own)
            FIGURES[f"{method}, {stages} frozen stages, {key}"] = (mean, unit)
