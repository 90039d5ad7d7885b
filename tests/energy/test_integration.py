import pytest
from hypothesis import given
from hypothesis import strategies as st

from recil.energy.meter import Reading
from recil.energy.power_log import Integral, PowerLog
from recil.energy.window import energy_metrics


def log_of(*readings):
    log = PowerLog()
    for time_s, power_w, *counter_j in readings:
        log.append(time_s, Reading(power_w, *(counter_j or [None])))
    return log


def test_a_window_between_readings():
    log = log_of((0, 100), (2, 200), (3, 200), (7, 0))
    # 175 W for 1 s, 200 W for 1 s, and 150 W for 2 s.
    assert log.integrate(1, 5, by_counter=False) == (675, 4, 2)


def test_an_exact_counter_is_used_in_place_of_power():
    log = log_of((0, 1, 1000), (2, 1, 1100), (4, 1, 1500))
    assert log.integrate(1, 3, by_counter=True).joules == 50 + 200


def test_a_long_gap_and_the_time_after_the_last_reading_are_unknown():
    log = log_of((0, 100), (4, 100), (20, 900), (21, 900))
    assert log.integrate(0, 30, by_counter=False)[:2] == (1300, 5)


@given(st.lists(st.floats(0, 2000), min_size=2, max_size=30), st.floats(0, 1))
def test_adjacent_windows_add_up(powers, share):
    log, end_s = log_of(*enumerate(powers)), len(powers) - 1
    parts = log.integrate(0, share * end_s, False), log.integrate(share * end_s, end_s, False)
    whole_j = sum(powers) - (powers[0] + powers[-1]) / 2
    assert parts[0].joules + parts[1].joules == pytest.approx(whole_j, abs=1e-6)


def test_ten_minutes_at_200_watts():
    metrics, flags = energy_metrics(Integral(120_000, 600, 600), 600, baseline_w=50)
    assert metrics == pytest.approx(
        {
            "energy/gross_kwh": 1 / 30,
            "energy/net_kwh": 1 / 40,
            "energy/mean_w": 200,
            "energy/coverage": 1,
        }
    )
    assert flags == []


def test_unknown_energy_is_left_out_rather_than_zero():
    metrics, flags = energy_metrics(Integral(0, 0, 0), 600, baseline_w=50)
    assert metrics == {"energy/coverage": 0}
    assert "no energy figure" in flags[0]


@pytest.mark.parametrize(
    ("integral", "flag"),
    [
        (Integral(1600, 8, 8), "cover 80.0%"),
        (Integral(2000, 10, 2), "the task is short"),
        (Integral(400, 10, 10), "no higher than the idle baseline"),
    ],
)
def test_doubtful_figures_are_flagged(integral, flag):
    metrics, (only,) = energy_metrics(integral, 10, baseline_w=50)
    assert flag in only
    assert metrics["energy/gross_kwh"] == pytest.approx(integral.joules / integral.covered_s / 36e4)
