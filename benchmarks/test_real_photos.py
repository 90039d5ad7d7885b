"""Time and accuracy on grocery81: `learn` beside a plain timm script, and frozen early stages."""

import json
import statistics
from pathlib import Path

import pytest

import recil
from benchmarks.commands import run_python, run_recil
from benchmarks.learner import DEVICE
from benchmarks.ratios import FIGURES
from recil.config.presets import LEARN_DEFAULTS
from recil.models.build import build_backbone
from recil.training.engine import has_bf16

TIMM_SCRIPT = Path(__file__).with_name("timm_finetuning.py")
TIMM_MODEL = "resnet18.a1_in1k"
TARGET_ACCURACY = 70
LEARN_OPTIONS = {
    "learn": [],
    # The default's time without its download. The weights' values do not change the work.
    "learn with random weights": ["--pretrained", "false"],
    "learn on ResNet-18": ["--backbone", f"timm:{TIMM_MODEL}"],
}
SEEDS = (1, 2, 3)


@pytest.mark.parametrize("name", LEARN_OPTIONS)
def test_time_to_accuracy_of_learn(name, real_photos, tmp_path):
    """The time is that of the whole command, with nothing decoded yet."""
    if name == "learn":
        try:
            build_backbone(
                LEARN_DEFAULTS["backbone"], pretrained=True, size_px=LEARN_DEFAULTS["image_size"]
            )
        except recil.InputError as error:
            pytest.skip(error.cause)

    options = [*LEARN_OPTIONS[name], "--meter", "none", "--out", tmp_path / "run"]
    measured = run_recil("learn", real_photos, "--validation", "split", *options)
    FIGURES[f"time of {name}"] = (measured.wall_s, "s")
    summary = json.loads((tmp_path / "run/results.json").read_text())["summary"]
    FIGURES[f"accuracy of {name}"] = (summary["summary/accuracy_last"], "%")


@pytest.mark.parametrize("precision", ["fp32", "bf16"] if has_bf16(DEVICE) else ["fp32"])
def test_time_to_accuracy_of_timm(precision, real_photos, downloads):
    options = ["--until", TARGET_ACCURACY, "--downloads", downloads]
    if precision == "bf16":
        options.append("--bf16")
    output = run_python(TIMM_SCRIPT, real_photos, TIMM_MODEL, 128, *options).output

    epochs, duration_s, accuracy = output.splitlines()[-1].split()
    FIGURES[f"epochs of timm, {precision}"] = (float(epochs), "epochs")
    FIGURES[f"time of timm, {precision}"] = (float(duration_s), "s")
    FIGURES[f"accuracy of timm, {precision}"] = (float(accuracy), "%")


@pytest.mark.parametrize("method", ["podnet", "replay"])
def test_frozen_stages(method, real_photos, tmp_path):
    classes = sorted(folder.name for folder in (real_photos / "train").iterdir())[1::4]
    (tmp_path / "classes.txt").write_text("\n".join(classes))

    summaries_by_stages = {0: [], 2: []}
    for seed in SEEDS:
        for stages, summaries in summaries_by_stages.items():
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
            summaries.append(run.results.summary)

    for stages, summaries in summaries_by_stages.items():
        for key, unit in (("time_train_s", "s"), ("accuracy_avg", "%"), ("accuracy_last", "%")):
            mean = statistics.fmean(summary[f"summary/{key}"] for summary in summaries)
            FIGURES[f"{method}, {stages} frozen stages, {key}"] = (mean, unit)
