import csv
from pathlib import Path

import pytest

import recil
from recil.config import carbon
from recil.config.carbon import CarbonSettings
from recil.config.validation import validate
from recil.runs.summary import summarise
from recil.studies.grid import read_grid
from tests.support.results import made_up_results, stored


def rate_of(**options):
    return validate(CarbonSettings, options).carbon


@pytest.mark.parametrize("country", ["DE", "deu", " germany"])
def test_a_country_by_its_code_or_name(country):
    rate = rate_of(country=country)
    assert 250 < rate.g_per_kwh < 450
    assert rate.source.startswith("Germany in 20")
    assert "Our World in Data" in rate.source


def test_the_table_is_plausible():
    with carbon._TABLE.open(encoding="utf-8") as file:
        rates = {row["alpha_2"]: float(row["g_per_kwh"]) for row in csv.DictReader(file)}
    assert len(rates) > 200
    assert rates["NO"] < rates["FR"] < rates["US"] < rates["IN"] < 1000


def test_two_rates_are_refused():
    with pytest.raises(recil.InputError, match="two carbon rates"):
        rate_of(country="DE", co2_g_per_kwh=0)


def test_a_sweep_gives_the_rate_to_its_runs_and_its_report():
    grid = read_grid({"country": "FR", "seed": [1, 2]})
    assert grid.settings.country == "FRA"
    assert grid.fixed["country"] == "FR"


def test_a_report_has_the_runs_own_rate_with_its_source_and_a_figure():
    results = made_up_results([90, 80], kwh=[2, 1], co2_g_per_kwh=400)
    results.carbon = rate_of(co2_g_per_kwh=400)
    assert summarise(results)["summary/co2_g"] == 1200

    report = recil.compare(stored(results, "run"), out="report")
    with Path("report/summary.csv").open(encoding="utf-8-sig") as file:
        (row,) = csv.DictReader(file)
    assert float(row["co2_g"]) == 1200
    assert "400 g a kWh (as stated)" in report.page.read_text()
    assert Path("report/figures/co2.png").stat().st_size > 0
