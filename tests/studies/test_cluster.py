"""Real Ray nodes, each with its own home and simulated plug. Run by `make test-cluster`."""

import os
import secrets
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

from recil.runs.folder import Run
from tests.support.commands import BIN, plug_sim, refusing_url
from tests.support.runs import SMALL, history

pytestmark = pytest.mark.cluster

HEAD_PORT = 6390
HEAD_ADDRESS = f"127.0.0.1:{HEAD_PORT}"
NODE_OPTIONS = [
    "--block",
    "--node-ip-address=127.0.0.1",
    "--object-store-memory=200000000",
    "--num-cpus=1",
]
TIMEOUT_S = 300


@pytest.fixture(autouse=True)
def no_route_out(monkeypatch):
    with Path("/proc/net/route").open() as routes:
        assert len(routes.readlines()) <= 1, "Ray runs only in a namespace: make test-cluster"
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("RAY_AUTH_MODE", "token")
    monkeypatch.setenv("RAY_AUTH_TOKEN", secrets.token_hex(32))


def kill_tree(process):
    with suppress(psutil.NoSuchProcess):
        root = psutil.Process(process.pid)
        for member in [root, *root.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                member.kill()


def wait_until(condition):
    deadline_s = time.monotonic() + TIMEOUT_S
    while not condition():
        assert time.monotonic() < deadline_s
        time.sleep(0.2)


@contextmanager
def node(name, plug_url, *options):
    """Yield the process of a running node, whose RECIL_HOME is the folder `name`."""
    command = [BIN / "ray", "start", *NODE_OPTIONS, *options]
    environment = {
        **os.environ,
        "RECIL_HOME": str(Path(name).absolute()),
        "RECIL_HOST": name,
        "RECIL_METER": plug_url,
        "PYTHONUNBUFFERED": "1",
    }
    log = Path(f"{name}.log")
    with log.open("w") as output:
        process = subprocess.Popen(command, env=environment, stdout=output, stderr=output)
    try:
        wait_until(lambda: process.poll() is not None or "Ray runtime started" in log.read_text())
        assert process.poll() is None, log.read_text()
        yield process
    finally:
        kill_tree(process)
        process.wait()


@contextmanager
def two_nodes(head_plug, worker_plug):
    """Start a head and a worker, and yield the worker's process."""
    with (
        node("head", head_plug, "--head", f"--port={HEAD_PORT}", "--include-dashboard=false"),
        node("worker", worker_plug, f"--address={HEAD_ADDRESS}") as worker,
    ):
        yield worker


@contextmanager
def sweeping(photos, seeds, **changes):
    """Yield the process of a `recil sweep` on the cluster."""
    options = {**SMALL, "data": photos, "increments": "2,2,2", "baseline_watts": 60, "seed": seeds}
    options |= changes
    del options["meter"]
    words = [f"--{name}={value}" for name, value in options.items()]
    command = [BIN / "recil", "sweep", "custom", *words, f"--ray={HEAD_ADDRESS}", "--out=sweep"]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as process:
        try:
            yield process
        finally:
            kill_tree(process)


def finished_runs():
    """Return the sweep's runs in the order in which they started."""
    runs = [Run.open(path.parent) for path in Path("sweep").glob("*/results.json")]
    assert all(run.results.is_complete for run in runs)
    return sorted(runs, key=lambda run: run.results.tasks[0].started)


def tasks_stored_on_nodes():
    folders = [path.parent for path in Path().glob("*/cells/*/results.json")]
    return [task for folder in folders for task in Run.open(folder).results.tasks]


@pytest.mark.publishes
def test_a_sweep_finishes_although_a_node_is_killed(photos):
    with (
        plug_sim() as head_plug,
        plug_sim() as worker_plug,
        two_nodes(head_plug, worker_plug) as worker,
        sweeping(photos, "1,2,3,4") as sweep,
    ):
        workers_cells = set()

        def worker_is_in_its_second_cell():
            workers_cells.update(Path("worker/cells").glob("*/results.json"))
            return len(workers_cells) == 2 or sweep.poll() is not None

        wait_until(worker_is_in_its_second_cell)
        kill_tree(worker)
        output, _ = sweep.communicate(timeout=TIMEOUT_S)

    assert sweep.returncode == 0, output
    assert "lost node" in output
    runs = finished_runs()
    origins = [run.results.tasks[0].energy for run in runs]
    assert sorted(origin.host for origin in origins) == ["head", "head", "head", "worker"]
    assert len({(origin.host, origin.meter) for origin in origins}) == 2
    assert len({origin.meter for origin in origins}) == 2
    assert all(len(history(run, "energy/net_kwh")) == 3 for run in runs)
    assert "different machines" in Path("sweep/report/report.html").read_text(encoding="utf-8")


def test_nodes_that_share_a_plug_take_turns(photos):
    with plug_sim() as plug, two_nodes(plug, plug), sweeping(photos, "1,2") as sweep:
        output, _ = sweep.communicate(timeout=TIMEOUT_S)

    assert sweep.returncode == 0, output
    first, second = finished_runs()
    assert first.results.tasks[-1].started < second.results.tasks[0].started


def test_a_node_whose_plug_is_dead_is_left_out(photos):
    with (
        refusing_url() as dead_plug,
        plug_sim() as plug,
        two_nodes(plug, dead_plug),
        sweeping(photos, "1") as sweep,
    ):
        output, _ = sweep.communicate(timeout=TIMEOUT_S)

    assert sweep.returncode == 0, output
    assert "is left out" in output
    (run,) = finished_runs()
    assert run.results.tasks[0].energy.host == "head"


def test_a_stopped_sweep_goes_on_with_the_cell_that_a_node_had_begun(photos):
    with plug_sim() as head_plug, plug_sim() as worker_plug, two_nodes(head_plug, worker_plug):
        with sweeping(photos, "1", epoch_scale=1) as sweep:
            wait_until(tasks_stored_on_nodes)
            sweep.terminate()
            sweep.communicate(timeout=60)
        first_task = tasks_stored_on_nodes()[0]
        with sweeping(photos, "1", epoch_scale=1) as sweep:
            output, _ = sweep.communicate(timeout=TIMEOUT_S)

    assert sweep.returncode == 0, output
    (run,) = finished_runs()
    assert run.results.tasks[0].started == first_task.started
    assert tasks_stored_on_nodes() == []
