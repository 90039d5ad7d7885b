"""Runs whose tasks bring contexts of the same classes."""

from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import recil
from recil.data.contexts import ContextNames
from recil.data.layout import context_in_path
from recil.errors import InputError
from recil.models.merged_labels import class_logits
from recil.reports.compare.run_settings import effective_settings
from recil.studies.cells import checked_cells
from recil.studies.grid import read_grid
from tests.support.outputs import read_csv
from tests.support.runs import SMALL, interrupted_run, own_flags, series, small_run, weights

DOMAINS = {"scenario": "domain", "context_map": "night=night_*,day=day_*"}
# No colour of one context says anything about the other.
COLOURS = {
    "night": {"a": (0, 0, 200), "b": (0, 200, 0)},
    "day": {"a": (250, 250, 0), "b": (250, 0, 250), "c": (250, 250, 250)},
}


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    for context, colours in COLOURS.items():
        for name, colour in colours.items():
            for index, split in enumerate(["train"] * 6 + ["val"] * 2):
                pixels = (colour + rng.normal(0, 5, (16, 16, 3))).clip(0, 255).astype(np.uint8)
                path = Path("data", split, name, f"{context}_{index}.png")
                path.parent.mkdir(parents=True, exist_ok=True)
                Image.fromarray(pixels).save(path)
    return Path("data").absolute()


def test_a_class_gets_the_highest_logit_of_its_labels():
    logits = torch.tensor([[1.0, 5, 3, 2]])
    assert class_logits(logits, [[0, 2], [1], [3]]).tolist() == [[3, 5, 2]]
    assert class_logits(logits, [[0], [3]]).tolist() == [[1, 2]]


def test_each_task_learns_a_context_and_the_model_answers_classes(data):
    run = small_run(data, None, method="simplecil", **DOMAINS)
    night, day = run.results.tasks
    assert night.classes == ["a", "b"]
    assert day.classes == ["c"]  # it has no photo at night
    assert series(run, "photos/top1") == [8, 10]
    assert series(run, "photos/new") == [4, 6]
    assert night.accuracy_by_task == [100]
    assert day.accuracy_by_task == [100, 100]
    assert run.results.summary["summary/forgetting"] == 0
    assert own_flags(run) == []

    files = [data / "val/a/night_7.png", data / "val/a/day_7.png", data / "val/c/day_7.png"]
    assert [answer.answer for answer in recil.predict(run.folder, *files)] == ["a", "a", "c"]
    assert recil.explain(run.folder, files[1]).photos[0].maps[0].name == "a"

    report = recil.compare(run.folder, cost="flops")
    assert "Last, old contexts" in report.page.read_text()
    cells = [(row["after_task"], row["on_task"]) for row in read_csv(report.folder / "matrix.csv")]
    assert cells == [("0", "0"), ("1", "0"), ("1", "1")]
    with pytest.raises(InputError, match="an update adds no context"):
        recil.update(run.folder)


@pytest.mark.rehearses
def test_it_keeps_exemplars_of_each_context_and_resumes_without_the_old_photos(data):
    options = {"method": "icarl", "unknown": True, **DOMAINS}
    unbroken = small_run(data, None, **options)
    assert series(unbroken, "memory/exemplars") == [2 * 3, 5 * 3]

    interrupted_run(data, None, at_task=1, **options)
    for photo in data.glob("train/*/night_*"):
        photo.unlink()
    assert weights(recil.resume("run")) == weights(unbroken)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"scenario": "domain"}, "needs two contexts(.|\n)*--context-map"),
        ({**DOMAINS, "increments": "2,1"}, "the contexts are the tasks"),
        ({**DOMAINS, "train_context": "day"}, "name those in --context-map"),
        ({**DOMAINS, "method": "layer-lda", "effort": "low"}, "no domain scenario"),
        ({"increments": "3,0"}, "--scenario domain"),
    ],
)
def test_a_run_that_cannot_be_domain_incremental_is_explained(data, options, message):
    with pytest.raises(InputError, match=message):
        small_run(data, **{"increments": None, **options})


def test_another_order_of_the_contexts_is_another_setting(data):
    options = {**SMALL, **DOMAINS, "data": data, "method": "simplecil"}
    reversed_order = options | {"context_map": "day=day_*,night=night_*"}
    names = {checked_cells(read_grid(given))[0].name for given in (options, reversed_order)}
    assert len(names) == 2

    runs = [recil.run("custom", **given) for given in (options, reversed_order)]
    scenarios = [effective_settings(run.results)["scenario"] for run in runs]
    assert scenarios == ["night,day", "day,night"]


def test_a_file_may_start_with_the_letters_of_its_class():
    contexts = ContextNames({"lab": ["cam1_*"]})
    assert context_in_path("c/cam1_3.jpg", "c", [], contexts) == "lab"
