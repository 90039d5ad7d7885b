"""`recil.track` around code that only sleeps."""

import logging
import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from textwrap import dedent

import numpy as np
import pytest

import recil
from recil.energy.baseline import LoadSinceStart
from recil.runs.folder import Run
from recil.tracker.surroundings import gpus_of
from tests.support.commands import refusing_url
from tests.support.fake_gpu import FakeGpus
from tests.support.fake_plug import FakePlug
from tests.support.metering import speed_up_sampling
from tests.support.power_curves import SineCurve
from tests.support.runs import history, series


def track(**options):
    return recil.track("mine", **{"out": "run", "meter": "none"} | options)


def stored():
    return Run.open(Path("run").absolute())


def run_script(code, **environment):
    command = [sys.executable, "-c", dedent(code)]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)


def test_the_record_has_what_was_logged_and_what_follows_from_it():
    with track(data="cifar100", seed=3, params={"lr": 0.1, "root": Path("a")}) as run:
        with run.task(["cat", "dog"]):
            pass
        run.log(accuracy=90, accuracy_by_task=[90], flops_train=1e9, loss=np.float32(0.5))
        with run.task(np.array(["dog", "eel", "eel"])):
            pass
        run.log(accuracy=70, images=10)
        run.log(accuracy_by_task=[60, 80, 0], flops_train=2e9, loss=float("nan"))

    results = stored().results
    assert run.results == results
    assert results.kind == "tracked"
    assert results.status == "finished"
    assert results.settings["params"] == {"lr": 0.1, "root": "a"}
    assert results.increments == [2, 1]
    assert [task.classes for task in results.tasks] == [["cat", "dog"], ["eel"]]
    assert series(stored(), "loss") == [0.5, None]
    assert series(stored(), "accuracy/new") == [90, 80]
    assert results.tasks[1].accuracy("accuracy/top1").interval == pytest.approx((39.7, 89.2), abs=4)
    assert results.summary["summary/accuracy_avg"] == 80
    assert results.summary["summary/forgetting"] == 30
    assert results.summary["summary/flops_train"] == 3e9


@pytest.mark.parametrize("logs", [True, False])
def test_each_tasks_energy_is_within_a_percent_of_a_known_curve(logs, monkeypatch):
    speed_up_sampling(monkeypatch)
    curve = SineCurve(mean_w=200, amplitude_w=80, scale_s=2)
    spans = []
    with (
        FakePlug(2, curve) as plug,
        track(meter=plug.url, baseline_watts=60, co2_g_per_kwh=400) as run,
    ):
        for _ in range(3):
            with run.task(2):
                started_s = time.time()
                time.sleep(0.5)
                spans.append((started_s, time.time() - started_s))
            if logs:
                run.log(accuracy=50)

    for task, (started_s, duration_s) in zip(run.results.tasks, spans, strict=True):
        assert task.started.timestamp() <= started_s
        assert task.window_s >= duration_s
        assert task.metrics["energy/gross_kwh"] == pytest.approx(curve.kwh_of_task(task), rel=0.01)
    summary = run.results.summary
    idle_kwh = 60 * summary["summary/time_train_s"] / 3.6e6
    net_kwh = sum(map(curve.kwh_of_task, run.results.tasks)) - idle_kwh
    assert summary["summary/co2_g"] == pytest.approx(400 * net_kwh, rel=0.01)


@pytest.mark.parametrize(
    ("error", "status"), [(ValueError, "failed"), (KeyboardInterrupt, "interrupted")]
)
def test_an_exception_passes_and_keeps_the_finished_tasks(error, status):
    with pytest.raises(error), track() as run:
        with run.task(2):
            pass
        with run.task(2):
            raise error

    results = stored().results
    assert results.status == status
    assert len(results.tasks) == 1
    assert [lost.task for lost in results.lost_work] == [1]


def test_a_task_can_be_tried_again():
    with track() as run:
        with pytest.raises(MemoryError), run.task(["a", "b"]):
            raise MemoryError
        with run.task(["a", "b"]):
            pass
    assert [task.classes for task in run.results.tasks] == [["a", "b"]]
    assert len(run.results.lost_work) == 1


def test_a_kill_keeps_a_task_that_was_never_logged():
    done = run_script("""
        import os, recil
        run = recil.track("mine", out="run", meter="none")
        with run.task(2):
            pass
        os.kill(os.getpid(), 9)
    """)
    assert done.returncode == -signal.SIGKILL
    assert len(stored().results.tasks) == 1
    with pytest.raises(recil.InputError, match="trained by your own code"):
        recil.resume("run")
    assert stored().results.status == "interrupted"


@pytest.mark.slow
@pytest.mark.parametrize(("ending", "status"), [("pass", "finished"), ("1 / 0", "failed")])
def test_a_script_keeps_its_state_and_loads_neither_torch_nor_mlflow(ending, status):
    done = run_script(f"""
        import logging, os, random, signal, sys
        import numpy as np
        import recil

        def state():
            root = logging.getLogger()
            handlers = [signal.getsignal(number) for number in signal.valid_signals()]
            return repr([root.handlers, root.level, handlers, random.getstate(),
                         np.random.get_state(), dict(os.environ)])

        logging.basicConfig(filename="my.log", filemode="w")
        before = state()
        run = recil.track("mine", out="run", meter="estimate")
        with run.task(2):
            pass
        run.log(accuracy=50)
        logging.error("still written")
        print(state() == before, "torch" in sys.modules, "mlflow" in sys.modules)
        {ending}
    """)
    assert done.stdout == "True False False\n"
    assert "still written" in Path("my.log").read_text()
    assert stored().results.status == status
    assert history(stored(), "accuracy/top1") == [(0, 50)]
    assert Path("run/curves.png").stat().st_size > 0


@pytest.mark.slow
@pytest.mark.publishes
def test_it_joins_the_users_mlflow_run_and_leaves_that_open():
    import mlflow

    with mlflow.start_run(run_name="my name") as users_run:
        mlflow.log_param("lr", 0.1)
        with track(params={"lr": 0.1, "odd (name)": 1}) as run:
            for accuracy in (90, 80):
                with run.task(2):
                    pass
                run.log(accuracy=accuracy)
                run.log(**{"loss@end": accuracy / 100})
        joined = mlflow.get_run(users_run.info.run_id)

    assert run.results.mlflow["run_id"] == users_run.info.run_id
    assert joined.info.status == "RUNNING"
    assert joined.info.run_name == "my name"
    assert joined.data.metrics["summary/accuracy_avg"] == 85
    assert history(stored(), "accuracy/top1") == [(0, 90), (1, 80)]
    assert history(stored(), "loss_end") == [(0, 0.9), (1, 0.8)]


@pytest.mark.slow
@pytest.mark.publishes
def test_a_store_that_is_down_only_causes_a_warning(monkeypatch, logged):
    with refusing_url() as url:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", url)
        with track() as run:
            with run.task(2):
                pass
            run.log(accuracy=50)
    assert "recil sync" in logged()
    assert stored().results.status == "finished"


def test_a_meter_that_is_down_only_causes_a_flag(monkeypatch):
    monkeypatch.setattr("recil.energy.http_client._RETRY_PAUSE_S", 0)
    with refusing_url() as url, track(meter=url) as run, run.task(2):
        pass
    (task,) = run.results.tasks
    assert task.energy is None
    assert any("no energy figure: No Shelly" in flag for flag in task.flags)


def test_a_busy_machine_gets_gross_energy_only(monkeypatch):
    speed_up_sampling(monkeypatch)
    monkeypatch.setattr("recil.energy.baseline._MAX_WAIT_FOR_IDLE_S", 0)
    monkeypatch.setattr(LoadSinceStart, "busy_part", lambda _: "CPU")
    with FakePlug(2) as plug, track(meter=plug.url) as run, run.task(2):
        time.sleep(0.1)
    (task,) = run.results.tasks
    assert task.metrics["energy/mean_w"] == pytest.approx(100)
    assert "energy/net_kwh" not in task.metrics
    assert any("never idle" in flag for flag in task.flags)


def test_a_full_disk_does_not_end_the_training(monkeypatch, logged):
    def fail(*_):
        raise OSError(28, "No space left on device")

    with track() as run:
        with monkeypatch.context() as patch:
            patch.setattr(Path, "write_bytes", fail)
            with run.task(2):
                pass
            run.log(accuracy=90)
        with run.task(2):
            pass
        run.log(accuracy=80)
    assert "No space left" in logged()
    assert series(stored(), "accuracy/top1") == [90, 80]


@pytest.mark.parametrize("variable", ["RANK", "LOCAL_RANK", "SLURM_PROCID"])
def test_a_later_rank_does_nothing(variable, monkeypatch, caplog):
    monkeypatch.setenv(variable, "1")
    caplog.set_level(logging.DEBUG)
    with track() as run:
        with run.task(2):
            pass
        run.log(accuracy=50)
    assert run.folder is None
    assert not list(Path().iterdir())
    assert not caplog.records


@pytest.mark.parametrize(
    ("figures", "message"),
    [
        ({"accuracy": 850}, "from 0 to 100"),
        ({"accuracy": "good"}, "Give one number"),
        ({"loss": np.ones(3)}, "Give one number"),
        ({"accuracy_by_task": []}, "0 values, after 1 task"),
        ({"energy/net_kwh": 1}, "measures energy/net_kwh itself"),
        ({"model": 3}, "torch module, or the path"),
    ],
)
def test_an_impossible_figure_is_refused_with_its_remedy(figures, message):
    with track() as run:
        with run.task(2):
            pass
        with pytest.raises(recil.InputError, match=message):
            run.log(**figures)
    assert len(run.results.tasks) == 1


def test_calls_out_of_order_are_refused():
    with track() as run:
        with pytest.raises(recil.InputError, match="after the block"):
            run.log(accuracy=50)
        with pytest.raises(recil.InputError, match="classes cannot be 'cat'"):
            run.start_task("cat")
        with run.task(1), pytest.raises(recil.InputError, match="inside another"):
            run.start_task(1)
    with pytest.raises(recil.InputError, match="has ended"):
        run.log(accuracy=50)
    with pytest.raises(recil.InputError, match="already in use"):
        track()


def test_an_accuracy_that_looks_like_a_fraction_is_flagged():
    with track() as run:
        with run.task(2):
            pass
        run.log(accuracy=0.93)
    assert any("as a fraction" in flag for flag in run.results.tasks[0].flags)


@pytest.mark.parametrize(
    ("device", "visible", "uuids"),
    [
        ("auto", None, ("GPU-uuid0", "GPU-uuid1")),
        ("cuda:1", None, ("GPU-uuid1",)),
        ("auto", "1", ("GPU-uuid1",)),
        ("cuda:1", "1,0", ("GPU-uuid0",)),
        ("auto", "GPU-uuid1", ("GPU-uuid1",)),
    ],
)
def test_the_visible_gpus_are_metered_without_waking_any(device, visible, uuids, monkeypatch):
    gpus = FakeGpus(monkeypatch)
    if visible:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    gpu, _ = gpus_of(device)
    assert gpu.uuids == uuids
    assert not gpus.contexts


def test_a_window_waits_at_both_ends_for_the_gpus_that_have_worked(monkeypatch):
    events = []
    gpus = FakeGpus(monkeypatch)
    gpus.contexts = {1}
    gpus.in_torch(synchronize=events.append)
    with track() as run, run.task(2):
        events.append("training")
    assert events == [1, "training", 1]


def test_the_peak_memory_has_a_brief_spike_outside_the_window():
    code = """
        import os, numpy as np, recil
        run = recil.track("mine", out="run", meter="none")
        for megabytes in (0, 400, 0):
            np.ones(megabytes * 10**6, np.uint8)
            with run.task(1):
                pass
        os._exit(0)
    """
    # The shell stands between, since a process starts with its parent's peak.
    subprocess.run(["sh", "-c", '"$@"; true', "-", sys.executable, "-c", dedent(code)], check=True)
    before_mb, spike_mb, after_mb = series(stored(), "system/peak_memory_mb")
    assert spike_mb == pytest.approx(before_mb + 400, abs=20)
    assert after_mb == pytest.approx(before_mb, abs=20)
