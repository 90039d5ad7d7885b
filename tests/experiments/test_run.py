import json
import sys
from unittest.mock import patch

import numpy as np
import onnxruntime
import pytest
from PIL import Image

import recil
from recil.experiments import learner as method_learner
from recil.runs.folder import Run
from tests.support.runs import series, small_run, weights


@pytest.fixture(scope="module")
def run(photos):
    with patch("recil.recording.recovery.can_plot", lambda: True):
        return small_run(photos, [2, 1, 1, 2], joint_update=2)


def test_the_run_folder(run):
    files = {str(path.relative_to(run.folder)) for path in run.folder.rglob("[!.]*.*")}
    assert files == {
        "results.json",
        "split.json",
        "model.onnx",
        "curves.png",
        "training.png",
        "next-photos.csv",
        "checkpoints/initial.safetensors",
        "checkpoints/portraits.json",
        "checkpoints/spare-results.json",
        *(f"answers/task-00{task}.json" for task in range(4)),
        *(
            f"checkpoints/task-00{task}.{kind}"
            for task in range(4)
            for kind in ("onnx", "safetensors", "split.json")
        ),
    }
    stored = json.loads((run.folder / "results.json").read_text())
    assert (stored["format_version"], stored["status"]) == (3, "finished")
    assert (stored["settings"]["engine"], stored["settings"]["precision"]) == ("fast", "fp32")
    assert [(task["kind"], task["classes"]) for task in stored["tasks"]] == [
        ("joint", ["a", "b"]),
        ("incremental", ["c"]),
        ("joint", ["d"]),
        ("incremental", ["e", "f"]),
    ]
    assert Run.open(run.folder).results == run.results


def test_without_a_meter_there_is_no_energy_figure(run):
    keys = [*run.results.summary, *(key for task in run.results.tasks for key in task.metrics)]
    assert not [key for key in keys if "energy" in key]
    assert series(run, "memory/exemplars") == [6, 9, 12, 18]


def test_the_exported_model_repeats_the_last_accuracy_from_the_photos(run, photos):
    session = onnxruntime.InferenceSession(run.folder / "model.onnx")
    classes = json.loads(session.get_modelmeta().custom_metadata_map["classes"])
    val = json.loads((run.folder / "split.json").read_text())["val"]
    pixels = [Image.open(photos / file).resize((16, 16), Image.BILINEAR) for file, *_ in val]
    answers = session.run(None, {"pixels": np.stack(pixels)})[0].argmax(1)
    hits = [classes[answer] == name for answer, (_, name, *_) in zip(answers, val, strict=True)]
    assert 100 * np.mean(hits) == pytest.approx(run.results.summary["summary/accuracy_last"])


def test_what_follows_a_joint_update_does_not_depend_on_what_came_before(run, photos):
    assert weights(small_run(photos, [2, 1, 1, 2], joint_update="1,2")) == weights(run)
    assert weights(small_run(photos, [2, 1, 1, 2], joint_update=2, seed=2)) != weights(run)


def test_finetune_forgets_what_podnet_and_joint_keep(photos):
    def old_accuracy(method, **options):
        run = small_run(photos, [3, 3], method=method, epoch_scale=0.1, **options)
        return series(run, "accuracy/old")[1]

    forgetful = old_accuracy("finetune", method_settings={"all_logits": True})
    assert forgetful <= 50 < min(old_accuracy("podnet"), old_accuracy("joint"))


def test_below_triggers_a_joint_update_at_the_next_task(photos):
    run = small_run(photos, [2, 2, 2], method="finetune", joint_update="below:90", epoch_scale=0.1)
    first, second, _ = series(run, "accuracy/top1")
    assert second < 90 <= first
    assert [task.kind for task in run.results.tasks] == ["joint", "incremental", "joint"]


def test_tasks_that_keep_all_old_data_are_marked(photos):
    run = small_run(photos, [2, 1, 1], memory_per_class=None, memory_total=16)
    assert [task.keeps_all_old_data for task in run.results.tasks] == [False, True, False]


@pytest.mark.parametrize(
    ("error", "status"), [(KeyboardInterrupt, "interrupted"), (OSError, "failed")]
)
def test_a_broken_off_run_keeps_its_finished_tasks(photos, tmp_path, monkeypatch, error, status):
    def learn_first_task_only(method, task, *rest, learn=method_learner.learn_task):
        if not task.is_joint:
            raise error
        return learn(method, task, *rest)

    monkeypatch.setattr(method_learner, "learn_task", learn_first_task_only)
    with pytest.raises(error):
        small_run(photos, [2, 2], out="run")
    results = Run.open(tmp_path / "run").results
    assert (results.status, len(results.tasks)) == (status, 1)


def test_a_run_folder_is_never_overwritten(run, photos):
    with pytest.raises(recil.InputError, match="already in use"):
        small_run(photos, [2], out=run.folder)


def test_training_works_without_mlflow(photos, monkeypatch):
    monkeypatch.setitem(sys.modules, "mlflow", None)
    results = small_run(photos, [2]).results
    assert (results.status, results.mlflow) == ("finished", None)
