"""Whole `learn` and `update` commands, beside a bare script that does the same arithmetic."""

import shutil
from pathlib import Path

import pytest

from benchmarks.commands import run_python, run_recil
from benchmarks.protocol import write_plain_classes
from benchmarks.ratios import FIGURES

BARE_SCRIPT = Path(__file__).with_name("bare_learner.py")
# With these options, recil's arithmetic is the bare script's.
AS_BARE = ["--effort", "low", "--method-settings", "ignore_light=0,ignore_frame=0,ignore_angle=0"]
ONE_THREAD = {"OPENBLAS_NUM_THREADS": "1"}  # more would only spin
UPDATE_OPTIONS = ["--settle-seconds", 0, "--gate", "false"]  # it still compares the two models
# The estimate is on, as by default, but neither the idle baseline nor the predictions are timed.
METERED = ["--baseline-watts", 10, "--inference-seconds", 0]


def record(name, measured):
    FIGURES[name] = (measured.cpu_s, "CPU s")
    FIGURES[f"memory of {name}"] = (measured.peak_mb, "MB")


def cache_backbone_exports(tmp_path, *options):
    """Learn a few photos, so that the timed commands find the backbone exported."""
    data = write_plain_classes(tmp_path / "few", range(2), train=10, val=0)
    run_recil("learn", data / "train", *options)


def clear_pixel_cache(tmp_path):
    shutil.rmtree(tmp_path / "home/pixels")


def test_learn_and_an_update_with_ten_photos(real_photos, tmp_path):
    data = shutil.copytree(real_photos / "train", tmp_path / "data")
    run = tmp_path / "run"

    def record_bare_script(command):
        backbone_file = run / "checkpoints/backbone.onnx"
        for name, flags in (("bare", []), ("bare with MLflow", ["--mlflow"])):
            measured = run_python(
                BARE_SCRIPT, backbone_file, tmp_path / name, data, *flags, environment=ONE_THREAD
            )
            record(f"{command}, {name}", measured)

    cache_backbone_exports(tmp_path, *METERED)
    for effort in ("normal", "low"):
        clear_pixel_cache(tmp_path)
        measured = run_recil(
            "learn", data, *METERED, "--effort", effort, "--out", tmp_path / effort
        )
        record(f"learn, {effort} effort", measured)

    clear_pixel_cache(tmp_path)
    record("recil learn", run_recil("learn", data, *METERED, *AS_BARE, "--out", run))
    record_bare_script("learn")

    first_class = min(folder.name for folder in data.iterdir())
    for path in sorted((real_photos / "val" / first_class).iterdir())[:10]:
        shutil.copy(path, data / first_class / f"new-{path.name}")
    record("recil update", run_recil("update", run, *UPDATE_OPTIONS))
    record_bare_script("update")
    record("update, normal effort", run_recil("update", tmp_path / "normal", *UPDATE_OPTIONS))


@pytest.mark.parametrize(("class_count", "photo_count"), [(10, 50), (10, 500), (100, 50)])
def test_growth(class_count, photo_count, tmp_path):
    data = write_plain_classes(tmp_path / "data", range(class_count), train=photo_count, val=0)
    run = tmp_path / "run"
    size = f"{class_count} classes of {photo_count} photos"
    options = [*METERED, "--effort", "low"]
    cache_backbone_exports(tmp_path, *options)
    clear_pixel_cache(tmp_path)

    record(f"learn, {size}", run_recil("learn", data / "train", *options, "--out", run))
    write_plain_classes(data, [class_count], train=10, val=0)
    record(f"update, {size}", run_recil("update", run, *UPDATE_OPTIONS))
    shutil.rmtree(tmp_path)
