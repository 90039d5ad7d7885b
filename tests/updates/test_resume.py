import errno
import shutil
import subprocess
import time
from pathlib import Path

import pytest

import recil
from recil.runs.folder import Run
from recil.runs.split_file import read_split
from tests.support.commands import BIN
from tests.support.fake_plug import FakePlug
from tests.support.photos import write_photo
from tests.support.runs import (
    SMALL,
    around_tasks,
    history,
    interrupted_run,
    series,
    small_run,
    weights,
)

STEPS = [2, 1, 1, 2]


@pytest.fixture(scope="module")
def unbroken(photos):
    return small_run(photos, STEPS)


@pytest.fixture
def own_photos(photos, tmp_path):
    return shutil.copytree(photos, tmp_path / "own")


@pytest.mark.publishes
@pytest.mark.parametrize(
    "options",
    [
        {"method": "der"},
        {"method": "der", "precision": "bf16"},
        {"method": "foster", "engine": "reference"},
        {"method": "pod-aanet"},
        {"method": "ranpac", "pretrained": False, "method_settings": "random_features=30"},
    ],
    ids=str,
)
@pytest.mark.slow
def test_a_resumed_run_repeats_an_unbroken_one(options, photos):
    unbroken = small_run(photos, STEPS, **options)
    broken = interrupted_run(photos, STEPS, at_task=3, **options)
    resumed = recil.resume("run")
    assert weights(resumed) == weights(unbroken)
    for key in ("accuracy/top1", "accuracy/nme", "flops/train"):
        assert series(resumed, key) == series(unbroken, key)
    assert resumed.results.tasks[:3] == broken.results.tasks
    assert resumed.results.mlflow == broken.results.mlflow
    assert history(resumed, "accuracy/top1") == list(enumerate(series(unbroken, "accuracy/top1")))


@pytest.mark.publishes
@pytest.mark.slow
def test_after_kill_9_it_resumes_by_its_id_from_another_folder(
    unbroken, photos, tmp_path, monkeypatch
):
    with FakePlug(1) as plug:
        options = {**SMALL, "data": photos, "increments": "2,1,1,2", "meter": plug.url}
        command = [BIN / "recil", "run", "custom", *(f"--{k}={v}" for k, v in options.items())]
        with subprocess.Popen([*command, "--baseline-watts=60"], stdout=subprocess.PIPE) as process:
            next(line for line in process.stdout if line.startswith(b"Task  1"))
            (folder,) = tmp_path.glob("home/runs/*")
            with pytest.raises(recil.InputError, match=f"written by .*process {process.pid}"):
                recil.resume(folder)
            process.kill()
        (folder / ".123.model.onnx").touch()
        killed = Run.open(folder).results
        assert killed.status == "running"
        monkeypatch.delenv("MLFLOW_TRACKING_URI")
        monkeypatch.chdir(tmp_path / "home")
        resumed = recil.resume(killed.mlflow["run_id"])
    assert weights(resumed) == weights(unbroken)
    assert [step for step, _ in history(resumed, "energy/net_kwh")] == [0, 1, 2, 3]
    assert not list(folder.rglob(".[0-9]*")) + list(tmp_path.rglob("mlflow.db"))


@pytest.mark.publishes
def test_lost_energy_is_reported_apart(photos):
    with FakePlug(1, lambda _: 160) as plug:
        with around_tasks(lambda number: time.sleep(number)):
            (lost,) = interrupted_run(
                photos, [2, 2], at_task=1, meter=plug.url, baseline_watts=60
            ).results.lost_work
        resumed = recil.resume("run")
    summary = resumed.results.summary
    assert (lost.task, lost.seconds > 1) == (1, True)
    assert summary["summary/energy_lost_kwh"] * 3.6e6 == pytest.approx(100 * lost.seconds)
    assert summary["summary/energy_net_kwh"] * 3.6e6 == pytest.approx(
        100 * summary["summary/time_train_s"]
    )
    assert history(resumed, "summary/energy_lost_kwh") == [(1, summary["summary/energy_lost_kwh"])]


@pytest.mark.publishes
def test_after_a_kill_the_power_log_tells_what_was_lost(photos):
    with FakePlug(1) as plug:
        run = interrupted_run(photos, [2, 2], at_task=1, meter=plug.url, baseline_watts=60)
    results = run.results
    results.status, results.attempt = "running", results.lost_work.pop()
    run.save()
    start_s = results.attempt.started.timestamp()
    with (run.folder / "power.csv").open("w") as log:
        log.writelines(f"{start_s + second},240,,\n" for second in range(1001))
    results = recil.sync("run").results
    assert results.status == "interrupted"
    assert results.summary["summary/energy_lost_kwh"] == pytest.approx(180 * 1000 / 3.6e6)


@pytest.mark.rehearses
def test_a_full_disk_leaves_the_last_checkpoint_whole(unbroken, photos):
    def fill_up(path, content, write=Path.write_bytes):
        if "task-002" in path.name:
            write(path, content[:1000])
            raise OSError(errno.ENOSPC, "No space left on device")
        return write(path, content)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Path, "write_bytes", fill_up)
        with pytest.raises(recil.RecilError, match=r"No space left.*\nMake room"):
            small_run(photos, STEPS, out="run")
    assert Run.open(Path("run")).results.status == "failed"
    kept = {
        path.name.split(".")[0]
        for path in Path("run/checkpoints").iterdir()
        if "spare" not in path.name
    }
    assert kept == {"initial", "portraits", "task-000", "task-001"}
    assert weights(recil.resume("run")) == weights(unbroken)


def test_it_outlives_moves_old_training_photos_and_new_arrivals(unbroken, own_photos, tmp_path):
    run = interrupted_run(own_photos, STEPS, at_task=2)
    for photo in read_split(run).train:
        if photo.class_name in "abc":
            (own_photos / photo.file).unlink()
    write_photo(own_photos / "e/new.png")
    write_photo(own_photos / "0 sorts first/new.png")
    own_photos.rename("moved photos")
    run.folder.rename("moved run")
    shutil.rmtree(tmp_path / "home")
    with pytest.raises(recil.InputError, match="does not exist"):
        recil.resume("moved run")
    assert weights(recil.resume("moved run", data="moved photos")) == weights(unbroken)


def test_a_joint_update_needs_the_old_photos_and_a_changed_photo_is_flagged(own_photos):
    run = interrupted_run(own_photos, STEPS, at_task=1, joint_update=3)
    (own_photos / "a").rename("aside")
    with pytest.raises(recil.InputError, match=r"need these photos.*\(7\): a/"):
        recil.resume("run")
    assert Run.open(run.folder).results == run.results
    Path("aside").rename(own_photos / "a")
    write_photo(own_photos / "f/0.png")
    changed = ["photos that had changed" in str(t.flags) for t in recil.resume("run").results.tasks]
    assert changed == [False, True, True, True]


@pytest.mark.publishes
def test_a_run_that_stopped_in_its_first_task_and_one_that_has_finished(unbroken, photos):
    interrupted_run(photos, STEPS, at_task=0)
    resumed = recil.resume("run")
    assert weights(resumed) == weights(unbroken)
    assert recil.resume("run").results == resumed.results
    assert len(history(resumed, "summary/accuracy_avg")) == 1


def test_a_stored_run_does_not_get_a_strangers_file_executed(photos, tmp_path):
    own = tmp_path / "own.py"
    own.write_text("from recil.methods.replay import Replay\nclass Own(Replay): pass\n")
    interrupted_run(photos, [2, 2], at_task=1, method="own.py:Own")
    own.write_text(own.read_text() + "open('executed', 'w')\n")
    with pytest.raises(recil.InputError, match="add --method"):
        recil.resume("run")
    assert not Path("executed").exists()
    with pytest.raises(recil.InputError, match="cannot change"):
        recil.resume("run", method="der")
    last = recil.resume("run", method="own.py:Own").results.tasks[-1]
    assert "resumed with another method_sha256" in str(last.flags)


@pytest.mark.parametrize(
    ("name", "message"), [("nowhere", "holds no run"), ("0" * 32, "knows a folder of run")]
)
def test_an_unknown_run(name, message):
    with pytest.raises(recil.InputError, match=message):
        recil.resume(name)


def test_another_energy_source_must_be_asked_for(photos, monkeypatch):
    run = interrupted_run(photos, [2, 2], at_task=1, meter="estimate", baseline_watts=1)
    run.results.tasks[0].energy.source = "rapl"
    run.save()
    with pytest.raises(recil.InputError, match="Make rapl work again"):
        recil.resume("run")
    with FakePlug(1) as plug:
        monkeypatch.setenv("RECIL_METER", plug.url)
        results = recil.resume("run", meter="auto").results
    assert results.tasks[1].energy.source == "shelly"
    assert "summary/energy_net_kwh" not in results.summary


def test_a_run_in_bf16_can_go_on_in_fp32(photos):
    interrupted_run(photos, [2, 2], at_task=1, precision="bf16")
    tasks = recil.resume("run", precision="fp32").results.tasks
    assert ["resumed in fp32" in task.flags for task in tasks] == [False, True]


@pytest.mark.plots
@pytest.mark.publishes
@pytest.mark.rehearses
def test_no_room_for_the_plots_does_not_fail_a_run(photos, monkeypatch):
    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("recil.reports.plots.plot_curves", fail)
    run = small_run(photos, [2])
    assert (run.results.status, len(history(run, "summary/accuracy_avg"))) == ("finished", 1)
