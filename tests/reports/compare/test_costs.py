"""A comparison's totals, their units in its tables, and the bill of a year."""

from recil.reports.compare.decision import decision_for
from recil.reports.compare.tables import overview_table
from recil.reports.compare.wording import bill_line, finding
from recil.runs.summary import summarise
from tests.support.comparisons import comparison_of
from tests.support.results import made_up_results


def column_of(table, heading):
    index = table.headings.index(heading)
    return [row[index] for row in table.rows]


def test_noise_below_the_baseline_lowers_no_total():
    results = made_up_results([80, 80, 80], [2, 1, 1])
    results.tasks[1].metrics["energy/net_kwh"] = -0.5
    assert summarise(results)["summary/energy_net_kwh"] == 3
    comparison = comparison_of([results])
    assert comparison.total(comparison.groups[0]).mean == 3


def test_a_total_within_the_baselines_noise_is_too_small_to_measure():
    """100 s at 5% of 60 W are 0.083 Wh."""
    der = made_up_results([80], [1], method="der")
    podnet = made_up_results([80], [1], method="podnet")
    der.tasks[0].metrics["energy/net_kwh"] = 0.08 / 1000
    podnet.tasks[0].metrics["energy/net_kwh"] = 0.09 / 1000

    comparison = comparison_of([der, podnet])

    energies = column_of(overview_table(comparison), "Net energy")
    assert energies == ["too small to measure", "0.0900 Wh"]
    assert comparison.cost.name == "flops"


def test_a_column_has_one_unit():
    runs = [made_up_results([90], [1.53], method="der"), made_up_results([80], [0.037])]
    table = overview_table(comparison_of(runs))
    assert column_of(table, "Training time") == ["153 s", "3.70 s"]
    assert column_of(table, "Training FLOPs") == ["1,530 GFLOP", "37.0 GFLOP"]


def test_a_years_cost_by_hand():
    """73 updates of 2 kWh, and 365 days of a million predictions of a millionth of a kWh."""
    results = made_up_results([80, 70, 60], [9, 1, 3], prediction_j=3.6)
    comparison = comparison_of(
        [results], days_per_task=5, predictions_per_day=1e6, price_per_kwh=0.3
    )
    assert decision_for(comparison).yearly_cost.headline == "511 kWh, 153.30 EUR"
    assert "over 3 tasks and 15 days of 1,000,000 predictions" in finding(comparison)[1]


def test_the_bill_has_the_idle_workstation_and_the_wrong_answers():
    """60 W × 10 h × 365 are 219 kWh, and a tenth of 36,500 answers are wrong."""
    comparison = comparison_of(
        [made_up_results([95, 90], [1, 1])],
        cost="flops",
        predictions_per_day=100,
        price_per_kwh=0.5,
        hours_per_day=10,
        price_per_error=0.02,
    )
    bill = bill_line(decision_for(comparison).bill)
    assert "at 60 W for 10 hours a day: 219 kWh" in bill
    assert "3,650 wrong answers, at the last accuracy: 73.00" in bill
