"""A program or a command line that was written against a release keeps working.

Only public names are used here, so that no change to recil's insides needs a change to this file.
"""

import json
import re
import runpy
import shutil
from importlib.metadata import entry_points
from pathlib import Path
from unittest.mock import patch

import onnxruntime
import pytest
import yaml
from mlflow import MlflowClient

import recil
import recil.learning
from tests.support.commands import CHECKOUT
from tests.support.photos import COLOURS, write_photo, write_scene

RELEASED = json.loads(Path(__file__).with_name("238c90f-names.json").read_text())
OPTIONS = {
    "profile": "quick",
    "increments": [4, 2],
    "image_size": 16,
    "batch_size": 8,
    "lr": 0.02,
    "epoch_scale": 0.03,
    "augment": "flip",
    "memory_per_class": 3,
    "engine": "fast",
    "precision": "fp32",
    "inference_seconds": 0,
    "meter": "none",
    "device": "cpu",
}
METRICS = """accuracy/top1 accuracy/old accuracy/new accuracy/nme time/train_s time/overhead_s
flops/train flops/inference model/onnx_mb model/params model/latency_ms memory/exemplars
data/classes energy/net_kwh energy/gross_kwh summary/accuracy_avg summary/accuracy_last
summary/forgetting summary/time_train_s summary/flops_train summary/energy_net_kwh"""


def recil_command(*words):
    """Run the installed command in this process, without letting it take over the signals."""
    (script,) = entry_points(group="console_scripts", name="recil")
    with patch("signal.signal"):
        return script.load()(list(map(str, words)))


def test_the_released_names_are_all_there():
    assert set(RELEASED["recil"]) <= set(recil.__all__) <= set(dir(recil))
    assert (
        set(RELEASED["recil.learning"]) <= set(recil.learning.__all__) <= set(dir(recil.learning))
    )
    for project in ("MLproject", "local/MLproject"):
        declared = yaml.safe_load((CHECKOUT / project).read_text())["entry_points"]
        assert set(RELEASED["entry_points"]) <= set(declared)


@pytest.mark.parametrize(("command", "options"), RELEASED["options"].items())
def test_a_command_has_its_released_options(command, options, capsys):
    assert recil_command(command, "--help") == 0
    assert set(options) <= set(re.findall(r"--[\w-]+", capsys.readouterr().out))


@pytest.mark.slow
@pytest.mark.publishes
@pytest.mark.plots
@pytest.mark.rehearses
def test_a_program_for_the_weekly_routine(photos):
    shutil.copytree(photos, "photos")
    assert len(recil.inspect("photos", backbone="none", out="data.html").classes) == 6
    options = {**OPTIONS, "data": "photos", "meter": "estimate", "baseline_watts": 0}
    options["method_settings"] = {"main": {"epochs": 100, "momentum": 0.8}, "finetune.lr": 0.01}
    forecast = recil.run("custom", dry_run=True, **options | {"meter": "none"})
    assert [task.classes for task in forecast.tasks] == [4, 6]

    run = recil.run("custom", out="run", **options)
    assert run.folder == Path("run").absolute()
    assert run.results.status == "finished"
    assert run.results.settings["method"] == "podnet"
    link = recil.sync(run.folder).results.mlflow
    logged = MlflowClient(link["tracking_uri"]).get_run(link["run_id"]).data
    assert set(METRICS.split()) <= logged.metrics.keys()
    assert logged.params["settings.method_settings.main.epochs"] == "100"
    assert logged.tags["recil.energy_source"] == "estimate"
    assert recil.resume(link["run_id"]).results.summary == run.results.summary

    for shot in range(10):
        write_photo(Path(f"photos/g/{shot}.png"), COLOURS[0][::-1], seed=900 + shot)
    update = recil.update("run", settle_seconds=0, joint_update="now", min_accuracy=1)
    assert list(update.classes) == ["g"]
    assert update.is_joint
    assert not update.is_held_back

    (prediction,) = recil.predict("run", "photos/a/0.png", top=2, min_score=0)
    assert prediction.fault is None
    assert not prediction.is_unsure
    assert len(prediction.top) == 2
    assert prediction.answer == prediction.top[0].name
    assert len(recil.explain("run", "photos/a/0.png", out="maps").photos) == 1
    model = onnxruntime.InferenceSession("run/model.onnx")
    assert model.get_inputs()[0].name == "pixels"
    assert model.get_outputs()[0].name == "logits"
    assert json.loads(model.get_modelmeta().custom_metadata_map["classes"]) == list("abcdefg")


@pytest.mark.slow
def test_a_program_for_a_study(photos):
    sweep = recil.sweep("custom", data=photos, method=["simplecil"], out="study", **OPTIONS)
    assert len(sweep.cells) == 1
    assert len(sweep.runs) == 1
    assert sweep.faults == {}
    assert recil.compare("study", cost="flops", out="report").page.exists()
    assert recil.plan("study", min_accuracy=1, cost="flops").best is not None
    with pytest.raises(recil.InputError, match="epoch_scale"):
        recil.run("custom", epohc_scale=1)


@pytest.mark.publishes
def test_a_command_line_in_mlflows_spelling(photos, capsys):
    typed = ["run", "custom", "--data", photos, "--dry_run", "true", "--epoch_scale", "0.5"]
    assert recil_command(*typed, "--memory_per_class", "2", "--memory-total", "9") == 2
    assert "two exemplar budgets" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["a", "scene"])
def test_the_released_script_gives_predicts_answer_for_a_new_model(name, photos, capsys):
    small = {"profile": "quick", "image_size": 32, "meter": "none", "inference_seconds": 0}
    shutil.copy(recil.learn(photos, **small).folder / "model.onnx", ".")
    if name == "scene":
        write_scene(Path("photo.jpg"), 1)
    else:
        shutil.copy(photos / "a/0.png", "photo.jpg")
    capsys.readouterr()
    runpy.run_path(str(Path(__file__).with_name("released_script.py")))
    (expected,) = recil.predict("model.onnx", "photo.jpg")
    assert capsys.readouterr().out.strip() == expected.answer == name.replace("scene", "unknown")
