"""What `recil ui` shows in Chromium, without a click."""

import os
import shutil
import subprocess
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

from recil.reports.colours import colour_of
from tests.support.commands import BIN, CHECKOUT, call, plug_sim

pytestmark = pytest.mark.ui

METHODS = ("podnet", "der", "replay", "joint")
CHART_TITLES = (
    "accuracy/top1",
    "energy/net_kwh",
    "time/train_s",
    "flops/train",
    "model/onnx_mb",
    "forgetting/points",
)
COLUMNS = (
    "recil.method",
    "summary/accuracy_avg",
    "summary/forgetting",
    "summary/energy_net_kwh",
    "summary/time_train_s",
    "summary/flops_train",
    "model/onnx_mb",
)


@contextmanager
def addresses_from_ui(environment):
    """Yield the two addresses that `recil ui` prints: of the charts, and of the table."""
    command = [BIN / "recil", "ui", "--port", "0", "--open", "false"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as process:
        try:
            yield [process.stdout.readline().split()[-1] for _ in range(2)]
        finally:
            process.terminate()


def as_css(colour):
    red, green, blue = bytes.fromhex(colour[1:])
    return f"rgb({red}, {green}, {blue})"


@pytest.mark.parametrize("mlflow", ["newest", "oldest"])
def test_one_command_shows_the_papers_measures_for_four_methods(mlflow, tmp_path):
    environment = os.environ | {"MLFLOW_TRACKING_URI": f"sqlite:///{tmp_path}/mlflow.db"}
    if mlflow == "oldest":
        environment["PYTHONPATH"] = str(CHECKOUT / ".venv-oldest-mlflow")
        version = call("mlflow", "--version", env=environment).stdout.split()[-1]
        requirement = f"mlflow>={version.removesuffix('.0')},"
        assert requirement in (CHECKOUT / "pyproject.toml").read_text()
    with plug_sim() as plug:
        options = ["--data=demo", "--increments=10,5,5", "--epoch-scale=0.05", f"--meter={plug}"]
        options += ["--baseline-watts=60", "--inference-seconds=0", f"--method={','.join(METHODS)}"]
        sweep = call("recil", "sweep", "custom", *options, env=environment)
    assert sweep.returncode == 0, sweep.stderr

    with addresses_from_ui(environment) as (charts, table), sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1920, "height": 1300})
        expect.set_options(timeout=30_000)

        page.goto(charts)
        expect(page.get_by_text("Source of the energy: simulated")).to_be_visible()
        cards = page.get_by_test_id("experiment-view-compare-runs-card")
        for title in CHART_TITLES:
            card = cards.filter(has=page.get_by_text(title, exact=True))
            expect(card).to_be_in_viewport()
            for method in METHODS:
                line = card.locator(f'.js-line[style*="stroke: {as_css(colour_of(method))}"]')
                expect(line.first).to_be_attached()
        scatter = cards.filter(has_text="summary/energy_net_kwh vs.")
        expect(scatter.locator(".scatterlayer .point")).to_have_count(len(METHODS))

        page = browser.new_page(viewport={"width": 2800, "height": 1200})
        page.goto(table)
        for column in COLUMNS:
            cells = page.locator(f'.ag-cell[col-id*="{column}"]')
            expect(cells).to_have_count(len(METHODS))
            assert "-" not in cells.all_inner_texts()
