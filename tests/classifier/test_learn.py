import shlex
import signal
from pathlib import Path

import pytest

import recil
from recil.cli.main import main
from recil.config.resolve import resolve_learning, resolve_settings


@pytest.fixture(autouse=True)
def own_signal_handlers(monkeypatch):
    monkeypatch.setattr(signal, "signal", lambda *_: None)


def test_it_is_custom_with_the_recommended_defaults_which_anything_overrides():
    settings = resolve_learning({"data": "demo"})
    assert (settings.method, settings.pretrained) == ("layer-lda", True)
    assert (settings.experiment, settings.profile) == ("custom", "practical")
    Path("run.yaml").write_text("data: photos\nimage_size: 64\nmethod: der\n")
    settings = resolve_learning({"config": "run.yaml", "method": "ranpac", "data": None})
    assert (Path(settings.data).name, settings.image_size, settings.method) == (
        "photos",
        64,
        "ranpac",
    )
    assert resolve_settings("custom", {"data": "photos"}).method == "podnet"


def test_it_ends_with_the_accuracy_and_commands_that_work(photos, capsys):
    typed = ["learn", str(photos), "--profile", "quick", "--meter", "none", "--out", "my model"]
    assert main(typed) == 0
    said = capsys.readouterr().out
    assert "knows 6 classes, and is right on 100.0% of 60 cross-validated photos (95%" in said
    commands = [shlex.split(line.partition(" recil ")[2]) for line in said.splitlines()[-4:]]
    assert [command[0] for command in commands] == ["predict", "evaluate", "explain", "update"]
    for command in commands:
        assert main([str(photos) if word.endswith("PHOTOS") else word for word in command]) == 0
    assert {one.answer for one in recil.predict("my model", photos / "c")} == {"c"}


def test_a_dry_run_only_forecasts(photos, monkeypatch):
    monkeypatch.setattr("recil.runner.dry_run._SECONDS_EACH", 0.01)
    forecast = recil.learn(photos, profile="quick", meter="none", dry_run=True, out="model")
    assert ([task.classes for task in forecast.tasks], Path("model").exists()) == ([6], False)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [("", "no photos to learn from"), ("a --data b", "named twice"), ("nowhere", "does not exist")],
)
def test_bad_input(arguments, words, capsys):
    assert main(["learn", *arguments.split()]) == 2
    assert words in capsys.readouterr().err
