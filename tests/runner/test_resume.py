import errno
import shutil
import subprocess
import time
from pathlib import Path

import pytest

import recil
from recil.runs.folder import Run
from recil.runs.split_file import read_split
from tests.support.bare_runs import without_publishing_or_rehearsal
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

# The cheapest method whose later tasks need both the weights and the exemplars of the earlier ones.
REPLAY = {"method": "replay", "increments": "2,1,2"}
CHEAPEST = {"method": "simplecil", "increments": "2,2"}
JOULES_PER_KWH = 3.6e6


@pytest.fixture(scope="module")
def unbroken(photos):
    with without_publishing_or_rehearsal():
        return small_run(photos, **REPLAY)


@pytest.fixture
def photos_copy(photos, tmp_path):
    return shutil.copytree(photos, tmp_path / "copy")


@pytest.mark.publishes
@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {"method": "podnet"},
        {"method": "der"},
        {"method": "der", "precision": "bf16"},
        {"method": "foster", "engine": "reference"},
        {"method": "pod-aanet"},
        {"method": "ranpac", "pretrained": False, "method_settings": "random_features=30"},
    ],
    ids=str,
)
def test_a_resumed_run_repeats_an_unbroken_one(options, photos):
    unbroken = small_run(photos, [2, 1, 1, 2], **options)
    broken = interrupted_run(photos, [2, 1, 1, 2], at_task=3, **options)
    resumed = recil.resume("run")

    assert weights(resumed) == weights(unbroken)
    for key in ("accuracy/top1", "accuracy/nme", "flops/train"):
        assert series(resumed, key) == series(unbroken, key)
    assert resumed.results.tasks[:3] == broken.results.tasks
    assert resumed.results.mlflow == broken.results.mlflow
    assert history(resumed, "accuracy/top1") == list(enumerate(series(unbroken, "accuracy/top1")))


@pytest.mark.publishes
@pytest.mark.slow
def test_after_kill_9_it_resumes_by_its_id_from_another_folder(photos, tmp_path, monkeypatch):
    options = {**SMALL, "data": photos, "increments": "2,1,1,2"}
    unbroken = recil.run("custom", out="unbroken", **options)

    with FakePlug(1) as plug:
        options |= {"meter": plug.url, "baseline_watts": 60}
        words = [f"--{name}={value}" for name, value in options.items()]
        command = [BIN / "recil", "run", "custom", *words]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
            for line in process.stdout:
                if line.startswith(b"Task  1"):
                    break
            (folder,) = tmp_path.glob("home/runs/*")
            with pytest.raises(recil.InputError, match=f"written by .*process {process.pid}"):
                recil.resume(folder)
            process.kill()
        (folder / ".123.model.onnx").touch()  # a half-written file
        killed = Run.open(folder).results
        assert killed.status == "running"

        monkeypatch.delenv("MLFLOW_TRACKING_URI")
        monkeypatch.chdir(tmp_path / "home")
        resumed = recil.resume(killed.mlflow["run_id"])

    assert weights(resumed) == weights(unbroken)
    assert [step for step, _ in history(resumed, "energy/net_kwh")] == [0, 1, 2, 3]
    assert not list(folder.rglob(".[0-9]*"))
    assert not list(tmp_path.rglob("mlflow.db"))


@pytest.mark.publishes
def test_lost_energy_is_reported_apart(photos):
    with FakePlug(1, lambda _: 160) as plug:
        with around_tasks(before=lambda number: time.sleep(number)):
            run = interrupted_run(photos, at_task=1, meter=plug.url, baseline_watts=60, **CHEAPEST)
        resumed = recil.resume("run")

    (lost,) = run.results.lost_work
    assert lost.task == 1
    assert lost.seconds > 1

    summary = resumed.results.summary
    lost_kwh = summary["summary/energy_lost_kwh"]
    net_kwh = summary["summary/energy_net_kwh"]
    net_w = 160 - 60
    assert lost_kwh * JOULES_PER_KWH == pytest.approx(net_w * lost.seconds)
    assert net_kwh * JOULES_PER_KWH == pytest.approx(net_w * summary["summary/time_train_s"])
    assert history(resumed, "summary/energy_lost_kwh") == [(1, lost_kwh)]


def test_after_a_kill_the_power_log_tells_what_was_lost(photos):
    with FakePlug(1) as plug:
        run = interrupted_run(photos, at_task=1, meter=plug.url, baseline_watts=60, **CHEAPEST)

    # Make it look as if the task had drawn 240 W for 1,000 s, and had then been killed.
    attempt = run.results.lost_work.pop()
    run.results.attempt = attempt
    run.results.status = "running"
    run.save()
    start_s = attempt.started.timestamp()
    with (run.folder / "power.csv").open("w") as power_log:
        power_log.writelines(f"{start_s + second},240,,\n" for second in range(1001))

    results = recil.sync("run").results
    assert results.status == "interrupted"
    lost_joules = results.summary["summary/energy_lost_kwh"] * JOULES_PER_KWH
    assert lost_joules == pytest.approx((240 - 60) * 1000)


def test_a_full_disk_leaves_the_last_checkpoint_whole(unbroken, photos):
    real_write = Path.write_bytes

    def write_until_full(path, content):
        if "task-002" in path.name:
            real_write(path, content[:1000])
            raise OSError(errno.ENOSPC, "No space left on device")
        return real_write(path, content)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Path, "write_bytes", write_until_full)
        with pytest.raises(recil.RecilError, match=r"No space left.*\nMake room"):
            small_run(photos, out="run", **REPLAY)

    assert Run.open(Path("run")).results.status == "failed"
    names = [path.name for path in Path("run/checkpoints").iterdir()]
    stems = {name.partition(".")[0] for name in names if "spare" not in name}
    assert stems == {"initial", "portraits", "shared", "task-000", "task-001"}
    assert weights(recil.resume("run")) == weights(unbroken)


def test_a_classifier_with_several_tasks_resumes_to_the_same_model(photos):
    options = {"method": "layer-lda", "effort": "low"}

    def interrupt(task):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        small_run(photos, "2,2,2", out="run", on_task=interrupt, **options)
    resumed = recil.resume("run")
    unbroken = small_run(photos, "2,2,2", **options)
    assert resumed.answers_file(2).read_text() == unbroken.answers_file(2).read_text()


@pytest.mark.parametrize("least_shared_bytes", [2**16, 1000])
def test_it_outlives_moves_old_training_photos_and_new_arrivals(
    least_shared_bytes, unbroken, photos_copy, tmp_path, monkeypatch
):
    monkeypatch.setattr("recil.training.checkpoint.LEAST_SHARED_BYTES", least_shared_bytes)
    run = interrupted_run(photos_copy, at_task=2, **REPLAY)
    for photo in read_split(run).train:
        if photo.class_name in "abc":
            (photos_copy / photo.file).unlink()
    write_photo(photos_copy / "e/new.png")
    write_photo(photos_copy / "0 sorts first/new.png")
    photos_copy.rename("moved photos")
    run.folder.rename("moved run")
    shutil.rmtree(tmp_path / "home")

    with pytest.raises(recil.InputError, match="does not exist"):
        recil.resume("moved run")
    resumed = recil.resume("moved run", data="moved photos")
    assert weights(resumed) == weights(unbroken)


def test_a_joint_update_needs_the_old_photos_and_a_changed_photo_is_flagged(photos_copy):
    run = interrupted_run(photos_copy, at_task=1, joint_update=2, **REPLAY)
    (photos_copy / "a").rename("aside")
    with pytest.raises(recil.InputError, match=r"need these photos.*\(7\): a/"):
        recil.resume("run")
    assert Run.open(run.folder).results == run.results

    Path("aside").rename(photos_copy / "a")
    write_photo(photos_copy / "e/0.png")
    tasks = recil.resume("run").results.tasks
    assert ["photos that had changed" in str(task.flags) for task in tasks] == [False, True, True]


@pytest.mark.publishes
def test_a_run_that_stopped_in_its_first_task_and_one_that_has_finished(unbroken, photos):
    interrupted_run(photos, at_task=0, **REPLAY)
    resumed = recil.resume("run")
    assert weights(resumed) == weights(unbroken)

    resumed_again = recil.resume("run")
    assert resumed_again.results == resumed.results
    assert len(history(resumed, "summary/accuracy_avg")) == 1


def test_a_stored_run_does_not_get_a_strangers_file_executed(photos):
    method_file = Path("own.py")
    method_file.write_text("from recil.methods.replay import Replay\nclass Own(Replay): pass\n")
    interrupted_run(photos, [2, 1], at_task=1, method="own.py:Own")
    method_file.write_text(method_file.read_text() + "open('executed', 'w')\n")

    with pytest.raises(recil.InputError, match="add --method"):
        recil.resume("run")
    assert not Path("executed").exists()
    with pytest.raises(recil.InputError, match="cannot change"):
        recil.resume("run", method="der")

    resumed = recil.resume("run", method="own.py:Own")
    assert "resumed with another method_sha256" in str(resumed.results.tasks[-1].flags)


@pytest.mark.parametrize(
    ("name", "message"), [("nowhere", "holds no run"), ("0" * 32, "knows a folder of run")]
)
def test_an_unknown_run(name, message):
    with pytest.raises(recil.InputError, match=message):
        recil.resume(name)


def test_another_energy_source_must_be_asked_for(photos, monkeypatch):
    run = interrupted_run(photos, at_task=1, meter="estimate", baseline_watts=1, **CHEAPEST)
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
    interrupted_run(photos, [2, 1], at_task=1, method="replay", precision="bf16")
    first_task, second_task = recil.resume("run", precision="fp32").results.tasks
    assert "resumed in fp32" not in first_task.flags
    assert "resumed in fp32" in second_task.flags


@pytest.mark.plots
@pytest.mark.publishes
def test_no_room_for_the_plots_does_not_fail_a_run(photos, monkeypatch, logged):
    def fail(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("recil.reports.plots.plot_curves", fail)
    run = small_run(photos, [2], method="simplecil")
    assert "the plots could not be written" in logged()
    assert run.results.status == "finished"
    assert len(history(run, "summary/accuracy_avg")) == 1
