"""`recil track` as people type it, around real programs."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from textwrap import dedent

import psutil
import pytest

from recil.cli.main import main
from recil.runs.folder import Run
from tests.support.commands import BIN
from tests.support.fake_plug import FakePlug
from tests.support.metering import wait_until
from tests.support.power_curves import SineCurve
from tests.support.runs import history, series

PATTERNS = ["--task-starts", "^start", "--task-ends", "^end", "--accuracy", r"end (\d+)"]
# As in the light distribution, which starts in a fraction of the time.
WITHOUT_MLFLOW = """
import sys
sys.modules.update(mlflow=None, matplotlib=None, torch=None)
from recil.cli.main import main
sys.exit(main())
"""


def words(*options, meter="none"):
    return ["track", "--method", "mine", "--out", "run", "--meter", meter, *options]


@contextmanager
def started(*options, program, **popen_options):
    command = [sys.executable, "-c", WITHOUT_MLFLOW, *words(*options), "--", *program]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, **pipes, **popen_options) as process:
        try:
            yield process
        finally:
            process.kill()


def shell(script):
    return ["sh", "-c", script]


def stored():
    return Run.open(Path("run").absolute())


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize("patterns", [[], PATTERNS])
def test_output_input_and_exit_status_pass_through_unchanged(patterns):
    script = r"""
        printf 'start\n\377\r\n'
        read word
        echo "$word" >&2
        printf 'end 90\n%s' "$1"
        exit 7
    """
    with started(*patterns, program=[*shell(script), "-", "--quiet"]) as process:
        assert process.stdout.readline() == b"start\n"  # while the program still waits
        process.stdin.write(b"typed\n")
        process.stdin.close()
        assert process.stdout.read() == b"\xff\r\nend 90\n--quiet"
        assert b"typed\n" in process.stderr.read()
        assert process.wait() == 7
    assert stored().results.status == "failed"
    assert series(stored(), "accuracy/top1") == ([90] if patterns else [])


def test_without_a_pattern_all_is_one_task():
    with started(program=["sleep", "0.3"]) as process:
        assert process.wait() == 0
    (task,) = stored().results.tasks
    assert task.metrics["time/train_s"] >= 0.3
    assert stored().results.status == "finished"


def test_a_pattern_that_never_matches_is_an_error_with_the_last_lines():
    program = shell("echo start; echo 'Accuracy: 90' >&2")
    with started("--task-starts", "start", "--accuracy", r"acc (\d+)", program=program) as process:
        _, errors = process.communicate()
    assert process.returncode == 2
    assert rb"matched --accuracy 'acc (\d+)'" in errors
    assert b"\n    Accuracy: 90\n" in errors
    assert stored().results.status == "failed"


def test_lines_that_all_come_at_the_end_are_an_error():
    program = shell(r"sleep 1.1; printf 'start\nend 90\nstart\nend 80\n'")
    with started(*PATTERNS, program=program) as process:
        _, errors = process.communicate()
    assert process.returncode == 2
    assert b"arrived all at once" in errors


@pytest.mark.parametrize(
    ("number", "status", "exit_status"),
    [
        (signal.SIGINT, "interrupted", 130),
        (signal.SIGTERM, "interrupted", 143),
        (signal.SIGKILL, "running", -9),
    ],
)
def test_a_signal_keeps_the_finished_tasks_and_leaves_no_process(number, status, exit_status):
    # A shell's background job ignores Ctrl-C, and outlasts the shell.
    script = "echo start; echo end 90; echo start; sleep 600 & echo waiting; wait"
    with started(*PATTERNS, program=shell(script)) as process:
        while process.stdout.readline() != b"waiting\n":
            assert process.poll() is None
        wait_until(lambda: series(stored(), "accuracy/top1") == [90])
        descendants = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(number)
        assert process.wait() == exit_status

    assert len(descendants) >= 2
    wait_until(lambda: all(map(is_gone, descendants)))
    assert stored().results.status == status
    assert series(stored(), "accuracy/top1") == [90]


def test_a_terminals_ctrl_c_reaches_the_program_once():
    code = """
        import signal, time
        count = []
        signal.signal(signal.SIGINT, lambda *_: count.append(1))
        print("ready")
        while not count:
            time.sleep(0.01)
        time.sleep(0.3)
        print(len(count))
    """
    program = [sys.executable, "-c", dedent(code)]
    with started(program=program, start_new_session=True) as process:
        assert process.stdout.readline() == b"ready\n"
        os.killpg(process.pid, signal.SIGINT)
        assert process.stdout.read() == b"1\n"
        assert process.wait() == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--", "no-such-program"], "Cannot start no-such-program"),
        (["--task-starts", "(", "--", "true"], "regular expression"),
        (["--accuracy", "acc", "--", "true"], "brackets around the number"),
        (
            ["--log-format", "pycil", "--task-ends", "x", "--", "true"],
            "either a format or patterns",
        ),
        (["--country", "Germny", "--", "true"], "Did you mean Germany?"),
    ],
)
def test_a_mistake_is_refused_before_anything_starts(options, message, capsys, monkeypatch):
    monkeypatch.setattr("signal.signal", lambda *_: None)
    assert main(words(*options)) == 2
    assert message in capsys.readouterr().err
    assert not Path("run").exists()


# Each prints the Unix time of its marks. The first two leave the buffering to their libraries.
PYTHON = """
import time
for _ in range(2):
    print("start", time.time())
    time.sleep(4)
    print("end 90", time.time())
    time.sleep(0.5)
"""
STAMPED = """
import datetime, time
lines = []
for _ in range(2):
    lines.append(f"{datetime.datetime.now()} start {time.time()}")
    time.sleep(4)
    lines.append(f"{datetime.datetime.now()} end 90 {time.time()}")
    time.sleep(0.5)
print("\\n".join(lines))
"""


def test_no_large_library_is_loaded_while_the_program_runs():
    """Loading one stalls the thread that times the program's lines, for tenths of a second."""
    script = WITHOUT_MLFLOW.replace("torch=None", "torch=None, onnx=None")
    program = shell("echo start; sleep 0.05; echo end 90")
    command = [sys.executable, "-c", script, *words(*PATTERNS), "--", *program]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode == 0
    assert "onnx" not in process.stderr
    assert stored().results.last_accuracy == 90


@pytest.mark.slow
@pytest.mark.alone
@pytest.mark.parametrize(
    "program",
    [
        pytest.param([sys.executable, "-E", "-c", PYTHON], id="Python that ignores variables"),
        pytest.param([*shell('"$@" | cat'), "-", sys.executable, "-c", PYTHON], id="behind a pipe"),
        pytest.param([sys.executable, "-c", STAMPED], id="all lines at the end"),
    ],
)
def test_energy_is_within_a_percent_although_the_program_buffers(program):
    curve = SineCurve(mean_w=200, amplitude_w=80, scale_s=5)
    patterns = ["--task-starts", "start", "--task-ends", "end", "--accuracy", r"end (\d+)"]
    with FakePlug(2, curve) as plug:
        options = words(*patterns, "--baseline-watts", "60", meter=plug.url)
        printed = subprocess.check_output([BIN / "recil", *options, "--", *program], text=True)

    marks_s = [float(line.split()[-1]) for line in printed.splitlines()]
    for task, start_s, end_s in zip(
        stored().results.tasks, marks_s[::2], marks_s[1::2], strict=True
    ):
        gross_kwh = curve.kwh(start_s, end_s - start_s)
        net_kwh = gross_kwh - 60 * (end_s - start_s) / 3.6e6
        print(f"off by {task.metrics['energy/net_kwh'] / net_kwh - 1:.3%}")
        assert task.metrics["energy/gross_kwh"] == pytest.approx(gross_kwh, rel=0.01)
        assert task.metrics["energy/net_kwh"] == pytest.approx(net_kwh, rel=0.01)
    assert history(stored(), "accuracy/top1") == [(0, 90), (1, 90)]
