import pytest


@pytest.fixture(autouse=True)
def evaluation_figure_only_if_marked(request, monkeypatch):
    """Drawing its figure is most of the cost of a small `recil.evaluate`."""
    if not request.node.get_closest_marker("plots"):
        monkeypatch.setattr("recil.reports.evaluation.can_plot", lambda: False)
