"""recil as a library: silent, typed, and able to call back."""

import inspect
import logging
import pydoc
import re
from pathlib import Path

import pytest

import recil
from recil.config.presets import BUILT_IN_METHODS, FROZEN_BACKBONE_METHODS
from recil.config.settings import RunRequest
from recil.runs.folder import Run
from recil.training.method_lookup import find_method
from tests.support.commands import CHECKOUT, call
from tests.support.runs import SMALL, small_run


def test_nothing_is_written_under_a_logger_set_to_errors(photos, caplog, capfd):
    caplog.set_level(logging.ERROR, "recil")
    small_run(photos, [4, 2], method="simplecil", out="run")  # its random backbone is a warning
    recil.update("run", joint_update="now")
    recil.predict("run", photos / "a")
    recil.plan(small_run(photos, [4, 2], method="simplecil").folder, min_accuracy=1, cost="flops")
    assert capfd.readouterr() == ("", "")


def test_a_callback_gets_each_task_once_it_is_saved(photos):
    seen = []

    def follow(record):
        seen.append((record.task, record.classes, len(Run.open(Path("run")).results.tasks)))
        record.metrics.clear()

    run = small_run(photos, [4, 2], method="simplecil", out="run", on_task=follow)
    recil.update("run", joint_update="now", on_task=follow)
    assert seen == [(0, list("abcd"), 1), (1, list("ef"), 2), (2, [], 3)]
    assert all(task.metrics for task in run.results.tasks)


def test_a_run_that_a_callback_stops_can_be_resumed(photos):
    with pytest.raises(ZeroDivisionError):
        small_run(photos, [4, 2], method="simplecil", out="run", on_task=lambda record: 1 / 0)
    later = []
    assert recil.resume("run", on_task=later.append).results.status == "finished"
    assert [record.task for record in later] == [1]


@pytest.mark.slow
def test_a_sweeps_processes_log_through_the_caller(photos, logged, capfd):
    recil.sweep("custom", **SMALL, data=photos, method="simplecil")
    assert "Task  0 joint" in logged()
    assert capfd.readouterr().out == ""


def test_help_shows_each_option():
    assert RunRequest.model_fields.keys() <= inspect.signature(recil.run).parameters.keys()
    assert "epoch_scale: multiplies" in pydoc.render_doc(recil.run)
    assert "min_accuracy" in inspect.signature(recil.update).parameters


PROGRAM = """from pathlib import Path
import recil
recil.run("custom", data=Path("photos"), increments=[10, 5], out="run", lr=1, on_task=print)
recil.sweep("exp4", method=["podnet", "der"], seed=range(3), grid={"spatial_weight": [1, 3]})
recil.run("exp4", epohc_scale=1)
recil.run("exp4", epoch_scale="long")
recil.update("run", min_acuracy=80)
"""


def test_a_type_checker_rejects_a_mistyped_option():
    Path("program.py").write_text(PROGRAM)
    # Only these files are read, since torch's types take minutes.
    api = [
        CHECKOUT / "src/recil" / f"{name}.py"
        for name in ("__init__", "options", "config/signatures")
    ]
    report = call("mypy", "--follow-imports=skip", "program.py", *api).stdout
    assert set(re.findall(r"^program.py:(\d+): error", report, re.M)) == {"5", "6", "7"}, report


def test_the_list_of_frozen_methods_agrees_with_their_classes():
    frozen = {name for name in BUILT_IN_METHODS if not find_method(name).trains_backbone}
    assert frozen == FROZEN_BACKBONE_METHODS.keys()
