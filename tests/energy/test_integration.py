import pytest
from hypothesis import given
from hypothesis import strategies as st

from recil.energy.integration import Integral, integrate
from recil.energy.meter import Reading
from recil.energy.power_log import PowerLog
from recil.energy.window import energy_metrics


def log_of(*readings):
    log = PowerLog()
    for time_s, *values in readings:
        log.append(time_s, Reading(*values))
    return log


def test_a_window_between_readings():
    log = log_of((0, 100), (2, 200), (3, 200), (7, 0))
    # 175 W for 1 s, 200 W for 1 s, and 150 W for 2 s.
    assert integrate(log, 1, 5, by_counter=False) == (675, 4, 2, 0)


def test_an_exact_counter_is_used_in_place_of_power():
    log = log_of((0, 1, 1000), (2, 1, 1100), (4, 1, 1500))
    assert integrate(log, 1, 3, by_counter=True).joules == 50 + 200


def test_a_long_gap_and_the_time_after_the_last_reading_are_unknown():
    log = log_of((0, 100), (4, 100), (20, 900), (21, 900))
    assert integrate(log, 0, 30, by_counter=False)[:2] == (1300, 5)


@given(st.lists(st.floats(0, 2000), min_size=2, max_size=30), st.floats(0, 1))
def test_adjacent_windows_add_up(powers, share):
    log, end_s = log_of(*enumerate(powers)), len(powers) - 1
    parts = integrate(log, 0, share * end_s, False), integrate(log, share * end_s, end_s, False)
    whole_j = sum(powers) - (powers[0] + powers[-1]) / 2
    assert parts[0].joules + parts[1].joules == pytest.approx(whole_j, abs=1e-6)


def test_the_last_reading_holds_for_a_few_seconds():
    log = log_of((0, 900), (20, 100), (21, 200))
    assert integrate(log, 18, 24, by_counter=False)[:2] == (200 + 150 + 600, 6)


def test_a_short_task_needs_a_reading_from_after_its_start():
    log = log_of((0, 100), (1, 100), (4, 100))
    assert integrate(log, 0.8, 0.9, by_counter=False).joules == pytest.approx(10)
    assert integrate(log, 1.1, 2, by_counter=False).covered_s == 0


def test_an_exact_counter_bridges_a_gap_but_not_its_own_reset():
    log = log_of((0, 90, 0), (1, 90, 90), (31, 110, 3090), (32, 110, 5), (33, 110, 115))
    assert integrate(log, 0, 33, by_counter=True) == (90 + 3000 + 110, 32, 5, 30)


def plug_log(counter, uptime=lambda t: t, gap=range(201, 300)):
    """200 W, but 120 W for 80 s of the gap, where no reading shows it."""

    def joules(t):
        return 200 * t - 80 * min(max(t - 210, 0), 80)

    return log_of(*((t, 200, counter(joules, t), uptime(t)) for t in range(501) if t not in gap))


TRUE_J = 200 * 500 - 80 * 80


@pytest.mark.parametrize(
    "counter",
    [
        lambda joules, t: joules(t),
        lambda joules, t: joules(t) // 60 * 60,
        lambda joules, t: joules(t // 60 * 60),
    ],
    ids=["smooth", "watt-minutes", "once a minute"],
)
def test_a_plugs_counter_bridges_a_gap(counter):
    integral = integrate(plug_log(counter), 0, 500, by_counter=False)
    assert integral.joules == pytest.approx(TRUE_J, abs=60)
    assert (integral.covered_s, integral.bridged_s) == (500, 100)


def smooth(joules, t):
    return joules(t)


@pytest.mark.parametrize(
    "log",
    [
        plug_log(lambda joules, t: 0),
        plug_log(lambda joules, t: joules(t) * 1.2),
        plug_log(lambda joules, t: joules(t) % 45_000),
        plug_log(lambda joules, t: joules(t) + 1e7 * (t > 250)),
        plug_log(lambda joules, t: joules(t) - 3000 * (t > 250), lambda t: t % 250),
        plug_log(smooth, lambda t: t + 3600 * (t > 250)),
        plug_log(smooth, lambda t: None),
    ],
    ids=["no clock", "disagrees", "wraps", "jumps", "reboots", "host slept", "no uptime"],
)
def test_a_counter_that_cannot_be_trusted_leaves_the_gap_unknown(log):
    assert integrate(log, 0, 500, by_counter=False)[:2] == (200 * 400, 400)


def test_a_gap_that_crosses_the_windows_edge_is_not_bridged():
    assert integrate(plug_log(smooth), 0, 250, by_counter=False).covered_s == 200
    assert integrate(plug_log(smooth), 220, 280, by_counter=False).covered_s == 0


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
        (Integral(1600, 8, 8), "cover 80.00%"),
        (Integral(2000, 10, 2), "the task is short"),
        (Integral(400, 10, 10), "is the meter on this machine"),
    ],
)
def test_doubtful_figures_are_flagged(integral, flag):
    metrics, (only,) = energy_metrics(integral, 10, baseline_w=50)
    assert flag in only
    assert metrics["energy/gross_kwh"] == pytest.approx(integral.joules / integral.covered_s / 36e4)
