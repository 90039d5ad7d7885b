import os
import shlex
import signal
import subprocess
import sys

import pytest

from recil.cli.main import main, overview
from recil.config.settings import RunRequest
from recil.runs.folder import Run
from tests.support.commands import BIN, call, refusing_url
from tests.support.fake_plug import FakePlug
from tests.support.runs import SMALL

SET_HANDLER = signal.signal  # the fixture below replaces it


@pytest.fixture(autouse=True)
def own_signal_handlers(monkeypatch):
    monkeypatch.setattr(signal, "signal", lambda *_: None)


def test_help_lists_every_setting_and_imports_nothing_heavy():
    done = call("python", "-X", "importtime", "-m", "recil", "run", "--help")
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "pydantic" in imported
    assert not imported & {"torch", "mlflow", "numpy", "matplotlib"}
    for name in RunRequest.model_fields.keys() - {"experiment"}:
        assert f"--{name.replace('_', '-')} " in done.stdout


@pytest.mark.parametrize(
    ("arguments", "cause", "remedy"),
    [
        ("run exp4 --data nowhere", "nowhere does not exist", "one folder of photos per class"),
        ("run custom --increments 90,20", "needs 110 classes", "--truncate true"),
        ("run custom --increments 3;2", "cannot be '3;2'", "such as 10,5,5"),
        ("run exp4 --method podnett", "no method 'podnett'", "Did you mean podnet?"),
        ("run exp4 --epoch_scal 2", "does not take --epoch-scal", "Did you mean --epoch-scale?"),
        ("run exp4 --batch_size 1", "'batch_size' cannot be '1'", "greater than or equal to 2"),
        ("run custom --increments 2,2 --joint-update 2", "no joint update at task 2", "or none"),
        (
            "run custom --increments 4 --memory-total 3",
            "not one for each of 4",
            "Raise --memory-total",
        ),
        ("run exp4 --method-settings margn=1", "no method setting", "Did you mean margin?"),
        ("run exp4 --meter {url}", "No Shelly plug", "--meter estimate"),
        ("run exp5", "cannot be 'exp5'", "'exp4' or 'custom'"),
        ("run exp4 --seed", "requires an argument", "--help"),
        ("run exp4 --out --dry-run", "requires an argument", "recil run --help"),
        ("train", "No such command", "recil --help"),
        ("baseline --meter none", "needs a meter", "--meter"),
    ],
)
def test_bad_input_ends_with_status_2_before_anything_is_made(
    arguments, cause, remedy, capsys, tmp_path
):
    with refusing_url() as url:
        assert main(arguments.format(url=url).split()) == 2
    *_, first_line, second_line = capsys.readouterr().err.splitlines()
    assert cause in first_line
    assert remedy in second_line
    assert not (tmp_path / "home/runs").exists()


def test_baseline_does_not_wait_without_a_terminal(capsys, tmp_path):
    with FakePlug(2, lambda _: 48) as plug:
        assert main(["baseline", "--meter", plug.url, "--baseline-seconds", "1"]) == 0
    printed = capsys.readouterr()
    assert "Close other programs" in printed.err
    assert "48.0 W" in printed.out
    assert len(list(tmp_path.glob("home/baselines/shelly-*.json"))) == 1


@pytest.mark.slow
def test_sigterm_ends_a_run_as_interrupted(photos, tmp_path):
    options = {**SMALL, "data": photos, "increments": "1...", "epoch_scale": 0.5, "out": "run"}
    command = [
        BIN / "recil",
        "run",
        "custom",
        *(f"--{name}={value}" for name, value in options.items()),
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=sys.stderr, text=True) as process:
        next(line for line in process.stdout if line.startswith("Task  0"))
        process.terminate()
        assert "\x1b" not in process.stdout.read()
    assert process.returncode == 130
    assert Run.open(tmp_path / "run").results.status == "interrupted"


@pytest.mark.slow
def test_a_closed_terminal_ends_a_run_as_interrupted(photos, tmp_path):
    options = {**SMALL, "data": photos, "increments": "1...", "epoch_scale": 0.5, "out": "run"}
    command = [
        BIN / "recil",
        "run",
        "custom",
        *(f"--{name}={value}" for name, value in options.items()),
    ]
    screen, terminal = os.openpty()

    def take_terminal():
        SET_HANDLER(signal.SIGHUP, signal.SIG_DFL)  # the tests may run under nohup
        os.login_tty(terminal)

    with subprocess.Popen(command, preexec_fn=take_terminal) as process:
        os.close(terminal)
        shown = b""
        while b"top-1" not in shown:
            shown += os.read(screen, 4096)
        os.close(screen)
    assert process.returncode == 130
    assert Run.open(tmp_path / "run").results.status == "interrupted"


@pytest.mark.parametrize("name", overview.commands)
def test_every_command_has_an_example_that_parses(name, capsys):
    assert main([name, "--help"]) == 0
    program, command, *words = shlex.split(capsys.readouterr().out.partition("Example:")[2])
    assert program == "recil"
    assert command == name
    assert any(overview.commands[name].make_context(name, words).params.values())


@pytest.mark.parametrize(
    ("typed", "undo"),
    [
        ("line1 --undo", "true"),
        ("--undo line1", "true"),
        ("--undo --settle_seconds 0 line1", "true"),
        ("line1 --undo true", "true"),
        ("--undo False line1", "False"),
        ("--undo=no line1", "no"),
        ("line1 --undo true,false", "true,false"),  # as a sweep varies a switch
        ("line1", None),
    ],
)
def test_a_switch_may_be_bare_or_have_a_value(typed, undo):
    parsed = overview.commands["update"].make_context("update", typed.split()).params
    assert parsed["run"] == "line1"
    assert parsed["undo"] == undo


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("recil pre", ["plain,predict"]),
        ("recil run exp4 --epo", ["plain,--epoch-scale"]),
        ("recil run exp4 --method po", ["plain,podnet", "plain,pod-aanet"]),
        ("recil learn --profile q", ["plain,quick"]),
        ("recil learn ph", ["file,ph"]),
    ],
)
def test_a_shell_can_complete(typed, offered, monkeypatch, capsys):
    monkeypatch.setenv("_RECIL_COMPLETE", "bash_complete")
    monkeypatch.setenv("COMP_WORDS", typed)
    monkeypatch.setenv("COMP_CWORD", str(len(typed.split()) - 1))
    assert main([]) == 0
    assert capsys.readouterr().out.split() == offered


@pytest.mark.parametrize("start", ["run", "run --quiet", "--quiet run"])
def test_results_go_to_the_output_and_the_rest_to_the_error_stream(start, photos, capsys):
    options = {**SMALL, "data": photos, "method": "simplecil"}
    assert (
        main([*start.split(), "custom", *(f"--{name}={value}" for name, value in options.items())])
        == 0
    )
    printed = capsys.readouterr()
    assert printed.out.startswith("Task  0 joint")
    assert "Accuracy" in printed.out
    assert "Warning" not in printed.out
    assert "Warning: simplecil relies on a pretrained backbone" in printed.err
    assert ("48 training and 12 validation photos" in printed.err) == ("quiet" not in start)
