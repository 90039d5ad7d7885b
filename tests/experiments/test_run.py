import json
import sys
from pathlib import Path
from unittest.mock import patch

import numpy as np
import onnxruntime
import pytest
from PIL import Image

import recil
from recil.runs.folder import Run
from tests.support.bare_runs import without_publishing_or_rehearsal
from tests.support.runs import around_tasks, series, small_run, weights


def replay_run(photos, **options):
    return small_run(photos, [2, 1, 1, 2], method="replay", **options)


@pytest.fixture(scope="module")
def run(photos):
    with without_publishing_or_rehearsal(), patch("recil.recording.bookkeeping.can_plot"):
        return replay_run(photos, joint_update=2)


def test_the_files_of_a_run_folder(run):
    expected = {
        "results.json",
        "split.json",
        "model.onnx",
        "curves.png",
        "training.png",
        "next-photos.csv",
        "checkpoints/initial.safetensors",
        "checkpoints/portraits.json",
        "checkpoints/spare-results.json",
    }
    for task in range(4):
        expected.add(f"answers/task-00{task}.json")
        for suffix in ("onnx", "safetensors", "split.json"):
            expected.add(f"checkpoints/task-00{task}.{suffix}")
    assert {str(path.relative_to(run.folder)) for path in run.folder.rglob("[!.]*.*")} == expected


def test_the_stored_record(run):
    stored = json.loads((run.folder / "results.json").read_text())
    assert stored["format_version"] == 3
    assert stored["status"] == "finished"
    assert stored["settings"]["engine"] == "fast"
    assert stored["settings"]["precision"] == "fp32"
    tasks = stored["tasks"]
    assert [task["kind"] for task in tasks] == ["joint", "incremental", "joint", "incremental"]
    assert [task["classes"] for task in tasks] == [["a", "b"], ["c"], ["d"], ["e", "f"]]
    assert Run.open(run.folder).results == run.results


def test_without_a_meter_there_is_no_energy_figure(run):
    keys = list(run.results.summary)
    for task in run.results.tasks:
        keys.extend(task.metrics)
    assert not [key for key in keys if "energy" in key]


def test_each_class_adds_its_exemplars(run):
    assert series(run, "memory/exemplars") == [6, 9, 12, 18]


def test_the_exported_model_repeats_the_last_accuracy_from_the_photos(run, photos):
    session = onnxruntime.InferenceSession(run.folder / "model.onnx")
    classes = json.loads(session.get_modelmeta().custom_metadata_map["classes"])
    val_rows = json.loads((run.folder / "split.json").read_text())["val"]

    hits = []
    for file, class_name, *_ in val_rows:
        pixels = np.array(Image.open(photos / file).resize((16, 16), Image.BILINEAR))
        scores = session.run(None, {"pixels": pixels[None]})[0]
        hits.append(classes[scores.argmax()] == class_name)
    assert 100 * np.mean(hits) == pytest.approx(run.results.summary["summary/accuracy_last"])


def test_what_follows_a_joint_update_does_not_depend_on_what_came_before(run, photos):
    assert weights(replay_run(photos, joint_update="1,2")) == weights(run)


def test_another_seed_gives_other_weights(run, photos):
    assert weights(replay_run(photos, joint_update=2, seed=2)) != weights(run)


@pytest.mark.slow
def test_finetune_forgets_what_podnet_and_joint_keep(photos):
    def old_accuracy(method, **options):
        run = small_run(photos, [3, 3], method=method, epoch_scale=0.1, **options)
        return series(run, "accuracy/old")[1]

    assert old_accuracy("finetune", method_settings={"all_logits": True}) <= 50
    assert old_accuracy("podnet") > 50
    assert old_accuracy("joint") > 50


def test_below_triggers_a_joint_update_at_the_next_task(photos):
    run = small_run(photos, [2, 2, 2], method="finetune", joint_update="below:90", epoch_scale=0.1)
    first, second, _ = series(run, "accuracy/top1")
    assert first >= 90
    assert second < 90
    assert [task.kind for task in run.results.tasks] == ["joint", "incremental", "joint"]


def test_tasks_that_keep_all_old_data_are_marked(photos):
    run = small_run(photos, [2, 1, 1], method="replay", memory_per_class=None, memory_total=16)
    assert [task.keeps_all_old_data for task in run.results.tasks] == [False, True, False]


@pytest.mark.parametrize(
    ("error", "status"), [(KeyboardInterrupt, "interrupted"), (OSError, "failed")]
)
def test_a_broken_off_run_keeps_its_finished_tasks(photos, error, status):
    def fail_in_task_1(number):
        if number == 1:
            raise error

    with around_tasks(before=fail_in_task_1), pytest.raises(error):
        small_run(photos, [2, 2], method="simplecil", out="run")
    results = Run.open(Path("run")).results
    assert results.status == status
    assert len(results.tasks) == 1


def test_a_run_folder_is_never_overwritten(run, photos):
    with pytest.raises(recil.InputError, match="already in use"):
        small_run(photos, [2], out=run.folder)


@pytest.mark.publishes
def test_training_works_without_mlflow(photos, monkeypatch):
    monkeypatch.setitem(sys.modules, "mlflow", None)
    results = small_run(photos, [2], method="finetune").results
    assert results.status == "finished"
    assert results.mlflow is None
