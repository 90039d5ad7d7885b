"""The command `recil learn`."""

import shlex
import signal
from pathlib import Path

import pytest

import recil
from recil.cli.main import main
from recil.config.resolve import resolve_learning, resolve_settings
from tests.support.photos import write_photos
from tests.support.station import answers


@pytest.fixture(autouse=True)
def keep_signal_handlers(monkeypatch):
    monkeypatch.setattr(signal, "signal", lambda *_: None)


def test_its_defaults_are_the_recommended_ones_and_not_those_of_an_experiment():
    settings = resolve_learning({"data": "demo"})
    assert settings.method == "layer-lda"
    assert settings.pretrained
    assert settings.experiment == "custom"
    assert settings.profile == "practical"
    assert resolve_settings("custom", {"data": "photos"}).method == "podnet"


def test_a_file_overrides_the_defaults_and_an_option_overrides_the_file():
    Path("run.yaml").write_text("data: photos\nimage_size: 64\nmethod: der\n")
    settings = resolve_learning({"config": "run.yaml", "method": "ranpac", "data": None})
    assert Path(settings.data).name == "photos"
    assert settings.image_size == 64
    assert settings.method == "ranpac"


@pytest.mark.slow
def test_it_ends_with_the_accuracy_and_a_next_step_that_works(photos, capsys):
    options = ["--profile", "quick", "--image-size", "16", "--meter", "none", "--out", "my model"]
    assert main(["learn", str(photos), *options, "--inference-seconds", "0"]) == 0
    printed = capsys.readouterr().out
    assert "6 classes in 1 task" in printed
    assert "Accuracy, cross-validated  100.0% (94.0–100.0%, 60 photos)" in printed
    assert len(printed.partition("\n\n")[2].splitlines()) <= 12

    next_step = shlex.split(printed.splitlines()[-1].partition(" recil ")[2])
    assert next_step[0] == "evaluate"
    another_day = write_photos(Path("another-day"), dict.fromkeys("abcdef", 30))
    assert main([str(another_day) if word == "ANOTHER_DAY" else word for word in next_step]) == 0
    assert set(answers(photos / "c", run="my model")) == {"c"}


def test_a_dry_run_only_forecasts(photos, monkeypatch):
    monkeypatch.setattr("recil.runner.dry_run._SECONDS_EACH", 0.01)
    forecast = recil.learn(
        photos, profile="quick", image_size=16, meter="none", dry_run=True, out="model"
    )
    assert [task.classes for task in forecast.tasks] == [6]
    assert not Path("model").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [("", "no photos to learn from"), ("a --data b", "named twice"), ("nowhere", "does not exist")],
)
def test_bad_input(arguments, message, capsys):
    assert main(["learn", *arguments.split()]) == 2
    assert message in capsys.readouterr().err
