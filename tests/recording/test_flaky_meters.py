import subprocess
import sys
import time
from math import cos, inf, sin

import pytest

import recil
from recil.energy import clock, metering
from recil.runs.folder import Run
from tests.support.fake_plug import FakePlug
from tests.support.runs import around_tasks, series, small_run


def flags(run):
    return [" ".join(task.flags) for task in run.results.tasks]


@pytest.mark.slow
def test_failing_requests_and_a_reboot_in_mid_task(photos, monkeypatch):
    zero_s = time.time()

    def reboot_half_way(number):
        time.sleep(8)
        plug.reboot(away_s=3)
        time.sleep(12)

    monkeypatch.setenv("RECIL_METER_PASSWORD", "hunter2")
    with FakePlug(2, lambda t: 200 + 20 * sin((t - zero_s) / 3), password="hunter2") as plug:
        plug.failing_share = 0.15
        with around_tasks(reboot_half_way):
            run = small_run(photos, [2], meter=plug.url, baseline_watts=60)
    (task,) = run.results.tasks
    start_s, duration_s = task.started.timestamp() - zero_s, task.metrics["time/train_s"]
    true_j = 200 * duration_s + 60 * (cos(start_s / 3) - cos((start_s + duration_s) / 3))
    assert task.metrics["energy/gross_kwh"] * 3.6e6 == pytest.approx(true_j, rel=0.02)
    assert b",,," in (run.folder / "power.csv").read_bytes()
    assert not [
        file for file in run.folder.parents[2].rglob("*.*") if b"hunter2" in file.read_bytes()
    ]


def test_a_task_with_the_plug_gone_has_no_figure_and_the_run_finishes(photos, monkeypatch):
    def save_and_unplug_for_task_1(run, save=Run.save):
        save(run)
        if run.results.attempt is None:
            plug.away_until_s = inf if len(run.results.tasks) == 1 else 0

    monkeypatch.setattr(Run, "save", save_and_unplug_for_task_1)
    with FakePlug(1) as plug, around_tasks(lambda number: time.sleep(0.5)):
        run = small_run(photos, [2, 2, 2], meter=plug.url, baseline_watts=60)
    assert run.results.status == "finished"
    assert [kwh is None for kwh in series(run, "energy/net_kwh")] == [False, True, False]
    assert series(run, "energy/coverage")[1] == 0
    assert "no energy figure" in flags(run)[1]
    assert "summary/energy_net_kwh" not in run.results.summary


def test_a_plug_on_another_machine_is_noticed_before_the_task_ends(photos, monkeypatch, logged):
    printed = []
    monkeypatch.setattr(metering, "_EARLY_LOOK_S", 0.5)

    def wait_and_read(number):
        time.sleep(2)
        printed.append(logged())

    with FakePlug(1, lambda _: 61) as plug, around_tasks(wait_and_read):
        run = small_run(photos, [2], meter=plug.url, baseline_watts=60)
    assert "is the meter on this machine" in printed[0]
    assert "is the meter on this machine" in flags(run)[0]


def test_an_unsteady_baseline_flags_the_tasks(photos):
    with FakePlug(1) as plug:
        plug.watts = lambda t: 50 + 40 * (len(plug.requested) % 2)
        run = small_run(photos, [2], meter=plug.url, baseline_seconds=2.5)
    assert "baseline was not steady" in flags(run)[0]


def test_another_programs_load_is_flagged(photos):
    def load_the_machine(number):
        burn = "import time\nwhile time.process_time() < 2: pass"
        subprocess.run([sys.executable, "-c", burn], check=True)

    with around_tasks(load_the_machine):
        assert "other programs" in flags(small_run(photos, [2]))[0]


@pytest.mark.parametrize("jump_s", [8 * 3600, -3600])
def test_sleep_or_a_set_clock_adds_no_time_or_energy(jump_s, photos, monkeypatch):
    monkeypatch.setattr(clock, "_offset_s", clock._offset_s)

    window_starts_s = []
    system_time = type("Clock", (), {"monotonic": time.monotonic})
    system_time.time = lambda: time.time() + jump_s * bool(window_starts_s)
    monkeypatch.setattr(clock, "time", system_time)
    with FakePlug(1) as plug, around_tasks(lambda number: window_starts_s.append(time.time())):
        run = small_run(photos, [2, 2], meter=plug.url, baseline_watts=60)
    assert ["host slept" in text for text in flags(run)] == [True, False]
    assert max(series(run, "time/train_s")) < 600
    assert series(run, "energy/mean_w") == pytest.approx([100, 100])
    started_s = run.results.tasks[1].started.timestamp()
    assert started_s - window_starts_s[1] == pytest.approx(max(jump_s, 0), abs=5)


def test_a_meter_serves_one_run_at_a_time(photos):
    def start_a_second_run(number):
        with pytest.raises(recil.InputError, match="in use by a run of custom"):
            small_run(photos, [2], meter=plug.url.replace("//", "//admin@"), baseline_watts=1)

    with FakePlug(1) as plug:
        with around_tasks(start_a_second_run):
            small_run(photos, [2], meter=plug.url, baseline_watts=1)
        assert small_run(photos, [2], meter=plug.url, baseline_watts=1).results.is_complete
