import json
import os
import shutil
import signal
import subprocess
import sys
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from mlflow import MlflowClient

import recil
from recil.errors import InputError
from recil.runs.folder import Run
from recil.studies.cells import checked_cells
from recil.studies.grid import read_grid
from tests.support.photos import write_photo
from tests.support.runs import SMALL, series, small_run

# It dies as if memory had run out, in task 1, until the file `mended` exists.
FRAGILE_METHOD = """
import os, signal
from pathlib import Path
from recil.methods.finetune import Finetune

class Fragile(Finetune):
    def plan(self, task):
        started = any(Path("sweep").glob("Fragile*/checkpoints/task-000*"))
        if started and not Path("mended").exists() and task.old_classes:
            os.kill(os.getpid(), signal.SIGKILL)
        return super().plan(task)
"""

# In task 1, it describes its process in the current folder, and waits to be stopped.
STUCK_METHOD = """
import json, os, time
from pathlib import Path
from recil.methods.finetune import Finetune

class Stuck(Finetune):
    def plan(self, task):
        if any(Path("sweep").glob("*/checkpoints/task-000*")):
            facts = {"pid": os.getpid(), "environment": dict(os.environ)}
            Path("draft").write_text(json.dumps(facts))
            Path("draft").rename("cell.json")
            time.sleep(600)
        return super().plan(task)
"""

SCRIPT_WITHOUT_MAIN_GUARD = """
import json, os, signal, sys
import recil

signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts without it
os.environ["SET_BY_THE_SCRIPT"] = "yes"
recil.sweep("custom", **json.loads(sys.argv[1]))
"""


def sweep_options(photos, **changes):
    return {**SMALL, "data": str(photos), "increments": "3,3", "out": "sweep", **changes}


def cells_of(photos, **changes):
    return checked_cells(read_grid(sweep_options(photos, **changes)))


def wait_until(condition):
    deadline_s = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline_s
        time.sleep(0.1)


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.publishes
@pytest.mark.slow
def test_a_killed_cell_costs_no_other_and_a_second_call_finishes_it(photos):
    Path("fragile.py").write_text(FRAGILE_METHOD)
    options = sweep_options(photos, method="fragile.py:Fragile,finetune")
    client = MlflowClient()

    first = recil.sweep("custom", **options)
    (fault,) = first.faults.values()
    assert "SIGKILL" in fault
    assert fault in first.report.page.read_text(encoding="utf-8")
    (survivor,) = first.runs
    first_parent = client.get_parent_run(survivor.results.mlflow["run_id"])
    assert first_parent.info.status == "FAILED"
    killed = first.cells[0].stored_in(first.folder)

    Path("mended").touch()
    second = recil.sweep("custom", **options)
    assert not second.faults
    resumed, skipped = second.runs
    assert skipped.results == survivor.results
    assert resumed.results.id == killed.results.id
    assert resumed.results.tasks[0] == killed.results.tasks[0]
    unbroken = small_run(photos, "3,3", method="finetune")
    assert series(resumed, "accuracy/top1") == series(unbroken, "accuracy/top1")

    parent = client.get_parent_run(resumed.results.mlflow["run_id"])
    assert parent.info.run_id == first_parent.info.run_id
    assert parent.info.status == "FINISHED"
    assert (
        parent.data.tags["mlflow.note.content"].replace("\\", "").startswith(second.report.finding)
    )
    assert "report.html" in [file.path for file in client.list_artifacts(parent.info.run_id)]
    assert client.get_run(survivor.results.mlflow["run_id"]).info.run_name == "finetune s1"


@pytest.mark.slow
@pytest.mark.parametrize("stop", ["Ctrl-C", "kill -9"])
def test_the_cell_of_a_stopped_script_saves_itself_and_ends(stop, photos, monkeypatch):
    Path("stuck.py").write_text(STUCK_METHOD)
    Path("script.py").write_text(SCRIPT_WITHOUT_MAIN_GUARD)
    monkeypatch.setenv("MLFLOW_RUN_ID", MlflowClient().create_run("0").info.run_id)
    options = sweep_options(photos, method="stuck.py:Stuck")
    command = [sys.executable, "script.py", json.dumps(options)]

    with subprocess.Popen(command, start_new_session=True) as script:
        try:
            wait_until(lambda: Path("cell.json").exists() or script.poll() is not None)
            cell = json.loads(Path("cell.json").read_text())
            server_pid = psutil.Process(cell["pid"]).ppid()
            if stop == "Ctrl-C":
                os.killpg(script.pid, signal.SIGINT)
            else:
                script.kill()
            script.wait(300)
            wait_until(lambda: has_ended(cell["pid"]) and has_ended(server_pid))
        finally:
            with suppress(ProcessLookupError):
                os.killpg(script.pid, signal.SIGKILL)

    (results_file,) = Path("sweep").glob("*/results.json")
    results = Run.open(results_file.parent).results
    assert results.status == "interrupted"
    assert len(results.tasks) == 1
    assert cell["environment"]["SET_BY_THE_SCRIPT"] == "yes"
    assert "MLFLOW_RUN_ID" not in cell["environment"]


def test_a_setting_that_a_method_ignores_does_not_multiply_its_runs(photos):
    grid = "spatial_weight=1,2,joint_update=none,1"
    cells = cells_of(photos, method="podnet,replay,joint", memory_per_class=[2, 3], grid=grid)

    cell_counts = Counter(cell.settings.method for cell in cells)
    assert cell_counts == {"podnet": 8, "replay": 4, "joint": 1}
    given = {(cell.settings.method, *cell.settings.method_settings.values()) for cell in cells}
    assert given == {("podnet", "1"), ("podnet", "2"), ("replay",), ("joint",)}


def test_a_cells_name_changes_with_its_photos_but_not_with_its_meter(photos):
    data = shutil.copytree(photos, Path("copy"))
    (original,) = cells_of(data)
    (with_meter,) = cells_of(data, meter="estimate")
    assert with_meter.name == original.name

    write_photo(data / "a/new.png")
    (with_new_photo,) = cells_of(data)
    assert with_new_photo.name != original.name


def test_a_cell_keeps_the_name_of_an_earlier_release_unless_its_defaults_have_changed():
    def cell_name(**options):
        (cell,) = checked_cells(read_grid({"data": "demo", "increments": "2,2", **options}))
        return cell.name

    # As the release of format 1 named them.
    assert cell_name(profile="paper") == "podnet-s1-2054eff5"
    assert cell_name(profile="quick", method="der") == "der-s1-bd502099"
    assert cell_name(profile="practical") != "podnet-s1-4005f466"


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"method": "podnet,dre"}, "no method 'dre'"),
        ({"grid": "spatial_wieght=1,2"}, "Did you mean spatial_weight"),
        ({"grid": "spatial_weight=1,heavy"}, "cannot be 'heavy'"),
        ({"grid": "joint_update=1,7"}, "no joint update at task 7"),
        ({"order_seed": "1,2"}, "--class-order shuffled"),
        ({"ray": "auto", "meter": "http://127.0.0.1:1"}, "RECIL_METER on each node"),
    ],
)
def test_a_fault_in_any_cell_is_named_before_the_first_runs(photos, changes, message):
    with pytest.raises(InputError, match=message):
        recil.sweep(**sweep_options(photos, **changes))
    assert not Path("sweep").exists()


@pytest.mark.slow
def test_a_repeated_sweep_runs_again_once_a_photo_is_overwritten(photos, logged):
    data = shutil.copytree(photos, "data")

    def cell_folder():
        options = SMALL | {"data": data, "increments": "2,2", "method": "simplecil"}
        (run,) = recil.sweep("custom", out="sweep", **options).runs
        return run.folder

    first = cell_folder()
    photo = next(Path(data, "a").iterdir())
    photo.touch()
    assert cell_folder() == first
    assert "photos have changed" not in logged()

    write_photo(photo, (1, 2, 3), seed=99)
    second = cell_folder()
    assert second != first
    assert "photos have changed" in logged()
    shutil.rmtree(first)
    assert cell_folder() == second
    assert "1 finished earlier" in logged()
