from pathlib import Path

import pytest
from PIL import Image

from recil.reports import plots as curves
from recil.reports.plot_style import save
from tests.support.results import made_up


@pytest.fixture
def legend_of(monkeypatch):
    def draw(results):
        figures = []
        monkeypatch.setattr(curves, "save", lambda figure, _: figures.append(figure))
        curves.plot_curves(results, Path("curves.png"))
        save(figures[0], Path("curves.png"))
        assert len(Image.open("curves.png").getcolors(10**6)) > 100
        return [text.get_text() for text in figures[0].legends[0].get_texts()]

    return draw


@pytest.mark.plots
def test_the_curves_say_why_the_accuracy_stops_and_which_energy_is_noise(legend_of):
    results = made_up([80, 70, 60], [1, 1, 1])
    plain = legend_of(results)
    last = results.tasks[-1].metrics
    last["accuracy/partial"], last["energy/net_kwh"] = last.pop("accuracy/top1"), -0.001
    assert {*legend_of(results)} - {*plain} == {
        "the classes that still have validation photos",
        "too small to measure",
    }
