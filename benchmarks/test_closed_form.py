"""Whole `learn` and `update` commands, beside a bare script that does the same arithmetic."""

import shutil
from pathlib import Path

import pytest

from benchmarks.commands import python, recil_command
from benchmarks.protocol import write_plain_classes
from benchmarks.ratios import FIGURES

BARE = Path(__file__).with_name("bare_learner.py")
# The recipe whose arithmetic is the bare script's.
AS_BARE = ["--effort", "low", "--method-settings", "ignore_light=0,ignore_frame=0,ignore_angle=0"]
ONE_THREAD = {"OPENBLAS_NUM_THREADS": "1"}  # more would only spin
AT_ONCE = ["--settle-seconds", 0, "--gate", "false"]  # it still compares the two models
# The estimate is on, as by default, but neither the idle baseline nor the predictions are timed.
METERED = ["--baseline-watts", 10, "--inference-seconds", 0]


def note(name, finished):
    FIGURES[name] = (finished.cpu_s, "CPU s")
    FIGURES[f"memory of {name}"] = (finished.peak_mb, "MB")


def test_learn_and_an_update_with_ten_photos(real_photos, tmp_path):
    data, run = shutil.copytree(real_photos / "train", tmp_path / "data"), tmp_path / "run"
    few = tmp_path / "few"  # learning these exports the backbone for each pooling
    write_plain_classes(few, range(2), 10, 0)
    recil_command("learn", few / "train", *METERED)
    for effort in ("normal", "low"):
        shutil.rmtree(tmp_path / "home/pixels")
        note(
            f"learn, {effort} effort",
            recil_command("learn", data, *METERED, "--effort", effort, "--out", tmp_path / effort),
        )
    shutil.rmtree(tmp_path / "home/pixels")

    def bare(command):
        for name, flags in (("bare", []), ("bare with MLflow", ["--mlflow"])):
            graph = run / "checkpoints/backbone.onnx"
            note(
                f"{command}, {name}",
                python(BARE, graph, tmp_path / name, data, *flags, environment=ONE_THREAD),
            )

    note("recil learn", recil_command("learn", data, *METERED, *AS_BARE, "--out", run))
    bare("learn")
    name = min(folder.name for folder in data.iterdir())
    for path in sorted((real_photos / "val" / name).iterdir())[:10]:
        shutil.copy(path, data / name / f"new-{path.name}")
    note("recil update", recil_command("update", run, *AT_ONCE))
    bare("update")
    note("update, normal effort", recil_command("update", tmp_path / "normal", *AT_ONCE))


@pytest.mark.parametrize(("classes", "photos"), [(10, 50), (10, 500), (100, 50)])
def test_growth(classes, photos, tmp_path):
    data, run = write_plain_classes(tmp_path / "data", range(classes), photos, 0), tmp_path / "run"
    data, size = data / "train", f"{classes} classes of {photos} photos"
    low = [*METERED, "--effort", "low"]
    few = write_plain_classes(tmp_path / "few", range(2), 10, 0)
    recil_command("learn", few / "train", *low)  # exports the backbone
    shutil.rmtree(tmp_path / "home/pixels")
    note(f"learn, {size}", recil_command("learn", data, *low, "--out", run))
    write_plain_classes(data.parent, [classes], 10, 0)
    note(f"update, {size}", recil_command("update", run, *AT_ONCE))
    shutil.rmtree(tmp_path)
