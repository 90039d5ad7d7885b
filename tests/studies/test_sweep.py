import shutil
from pathlib import Path

import pytest
from mlflow import MlflowClient

import recil
from recil.errors import InputError
from recil.studies.cells import checked_cells
from recil.studies.grid import read_grid
from tests.support.photos import write_photo
from tests.support.runs import SMALL, series, small_run

# It dies as if memory had run out, in task 1, until the file `mended` exists.
FRAGILE = """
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


def cells(photos, **options):
    return checked_cells(read_grid({**SMALL, "data": photos, "increments": "3,3", **options}))


@pytest.mark.publishes
@pytest.mark.slow
def test_a_killed_cell_costs_no_other_and_a_second_call_finishes_it(photos):
    Path("fragile.py").write_text(FRAGILE)
    options = {**SMALL, "data": photos, "increments": "3,3", "out": "sweep"}
    options["method"] = "fragile.py:Fragile,finetune"
    first = recil.sweep("custom", **options)
    (fault,) = first.faults.values()
    (survivor,) = first.runs
    assert "SIGKILL" in fault
    assert fault in first.report.page.read_text(encoding="utf-8")
    client = MlflowClient()
    first_parent = client.get_parent_run(survivor.results.mlflow["run_id"]).info
    assert first_parent.status == "FAILED"
    begun = first.cells[0].stored_in(first.folder).results

    Path("mended").touch()
    second = recil.sweep("custom", **options)
    resumed, skipped = second.runs
    assert (second.faults, skipped.results) == ({}, survivor.results)
    assert (resumed.results.id, resumed.results.tasks[0]) == (begun.id, begun.tasks[0])
    alone = small_run(photos, "3,3", method="finetune")
    assert series(resumed, "accuracy/top1") == series(alone, "accuracy/top1")
    published = client.get_parent_run(resumed.results.mlflow["run_id"])
    parent = published.info
    assert (parent.status, parent.run_id) == ("FINISHED", first_parent.run_id)
    assert published.data.tags["mlflow.note.content"].replace("\\", "") == second.report.finding
    assert client.get_run(survivor.results.mlflow["run_id"]).info.run_name == "finetune s1"
    assert "report.html" in [file.path for file in client.list_artifacts(parent.run_id)]


def test_a_setting_that_a_method_ignores_does_not_multiply_its_runs(photos):
    grid = "spatial_weight=1,2,joint_update=none,1"
    found = cells(photos, method="podnet,replay,joint", memory_per_class=[2, 3], grid=grid)
    methods = [cell.settings.method for cell in found]
    assert [methods.count(name) for name in ("podnet", "replay", "joint")] == [8, 4, 1]
    weights = {(one.settings.method, *one.settings.method_settings.values()) for one in found}
    assert weights == {("podnet", "1"), ("podnet", "2"), ("replay",), ("joint",)}


def test_a_cell_is_another_with_other_photos_but_not_with_another_meter(photos):
    data = shutil.copytree(photos, Path("copy"))
    (before,), (metered,) = cells(data), cells(data, meter="estimate")
    write_photo(data / "a/new.png")
    assert before.name == metered.name != cells(data)[0].name


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"method": "podnet,dre"}, "no method 'dre'"),
        ({"grid": "spatial_wieght=1,2"}, "Did you mean spatial_weight"),
        ({"grid": "spatial_weight=1,heavy"}, "cannot be 'heavy'"),
        ({"grid": "joint_update=1,7"}, "no joint update at task 7"),
        ({"order_seed": "1,2"}, "--class-order shuffled"),
        ({"ray": "auto", "meter": "http://127.0.0.1:1"}, "RECIL_METER on each node"),
    ],
)
def test_a_fault_in_any_cell_is_named_before_the_first_runs(photos, options, words):
    with pytest.raises(InputError, match=words):
        recil.sweep(**{**SMALL, "data": photos, "increments": "3,3", "out": "sweep", **options})
    assert not Path("sweep").exists()


def test_a_cell_is_another_under_another_recipe_and_the_same_under_an_unchanged_one():
    def name(**options):
        (cell,) = checked_cells(read_grid({"data": "demo", "increments": "2,2", **options}))
        return cell.name

    # As the release of format 1 named them.
    assert name(profile="paper") == "podnet-s1-2054eff5"
    assert name(profile="quick", method="der") == "der-s1-bd502099"
    assert name(profile="practical") != "podnet-s1-4005f466"
