import pytest
from hypothesis import given
from hypothesis import strategies as st

from recil.energy.integration import Integral, integrate
from recil.energy.meter import Reading
from recil.energy.power_log import PowerLog


def log_of(*rows):
    """Return a log of `(time_s, power_w)` or `(time_s, power_w, counter_j)` rows."""
    log = PowerLog()
    for time_s, *values in rows:
        log.append(time_s, Reading(*values))
    return log


def test_a_window_between_readings():
    log = log_of((0, 100), (2, 200), (3, 200), (7, 0))
    # 175 W for 1 s, 200 W for 1 s, and 150 W for 2 s.
    assert integrate(log, 1, 5, by_counter=False) == Integral(joules=675, covered_s=4, readings=2)


def test_an_exact_counter_is_used_in_place_of_power():
    log = log_of((0, 1, 1000), (2, 1, 1100), (4, 1, 1500))
    assert integrate(log, 1, 3, by_counter=True).joules == 50 + 200


def test_a_long_gap_and_the_time_after_the_last_reading_are_unknown():
    log = log_of((0, 100), (4, 100), (20, 900), (21, 900))
    integral = integrate(log, 0, 30, by_counter=False)
    assert integral.joules == 400 + 900
    assert integral.covered_s == 4 + 1


@given(st.lists(st.floats(0, 2000), min_size=2, max_size=30), st.floats(0, 1))
def test_adjacent_windows_add_up(powers_w, share):
    log = log_of(*enumerate(powers_w))
    end_s = len(powers_w) - 1
    first = integrate(log, 0, share * end_s, by_counter=False)
    second = integrate(log, share * end_s, end_s, by_counter=False)

    whole_j = sum(powers_w) - (powers_w[0] + powers_w[-1]) / 2
    assert first.joules + second.joules == pytest.approx(whole_j, abs=1e-6)


def test_the_last_reading_holds_for_a_few_seconds():
    log = log_of((0, 900), (20, 100), (21, 200))
    integral = integrate(log, 18, 24, by_counter=False)
    assert integral.joules == 200 + 150 + 600
    assert integral.covered_s == 6


def test_a_short_task_needs_a_reading_from_after_its_start():
    log = log_of((0, 100), (1, 100), (4, 100))
    assert integrate(log, 0.8, 0.9, by_counter=False).joules == pytest.approx(10)
    assert integrate(log, 1.1, 2, by_counter=False).covered_s == 0


def test_an_exact_counter_bridges_a_gap_but_not_its_own_reset():
    log = log_of((0, 90, 0), (1, 90, 90), (31, 110, 3090), (32, 110, 5), (33, 110, 115))
    expected = Integral(joules=90 + 3000 + 110, covered_s=32, readings=5, bridged_s=30)
    assert integrate(log, 0, 33, by_counter=True) == expected


def true_j(time_s):
    """Return the energy so far of a machine that draws 200 W, but 120 W from 210 s to 290 s."""
    low_power_s = min(max(time_s - 210, 0), 80)
    return 200 * time_s - 80 * low_power_s


def plug_log(counter_j=true_j, uptime_s=lambda time_s: time_s):
    """Return 500 s of that machine's readings, with a gap from 200 s to 300 s."""
    log = PowerLog()
    for time_s in (*range(201), *range(300, 501)):
        log.append(time_s, Reading(200, counter_j(time_s), uptime_s(time_s)))
    return log


def step_in_gap(time_s, size):
    return size if time_s > 250 else 0


SOUND_COUNTERS = {
    "smooth": true_j,
    "watt-minutes": lambda time_s: true_j(time_s) // 60 * 60,
    "once a minute": lambda time_s: true_j(time_s // 60 * 60),
}
UNTRUSTWORTHY_LOGS = {
    "no clock": plug_log(counter_j=lambda time_s: 0),
    "disagrees": plug_log(counter_j=lambda time_s: true_j(time_s) * 1.2),
    "wraps": plug_log(counter_j=lambda time_s: true_j(time_s) % 45_000),
    "jumps": plug_log(counter_j=lambda time_s: true_j(time_s) + step_in_gap(time_s, 1e7)),
    "reboots": plug_log(
        counter_j=lambda time_s: true_j(time_s) - step_in_gap(time_s, 3000),
        uptime_s=lambda time_s: time_s % 250,
    ),
    "host slept": plug_log(uptime_s=lambda time_s: time_s + step_in_gap(time_s, 3600)),
    "no uptime": plug_log(uptime_s=lambda time_s: None),
}


@pytest.mark.parametrize("counter", SOUND_COUNTERS)
def test_a_plugs_counter_bridges_a_gap(counter):
    integral = integrate(plug_log(SOUND_COUNTERS[counter]), 0, 500, by_counter=False)
    assert integral.joules == pytest.approx(200 * 500 - 80 * 80, abs=60)
    assert integral.covered_s == 500
    assert integral.bridged_s == 100


@pytest.mark.parametrize("fault", UNTRUSTWORTHY_LOGS)
def test_a_counter_that_cannot_be_trusted_leaves_the_gap_unknown(fault):
    integral = integrate(UNTRUSTWORTHY_LOGS[fault], 0, 500, by_counter=False)
    assert integral.joules == 200 * 400
    assert integral.covered_s == 400


def test_a_gap_that_crosses_the_windows_edge_is_not_bridged():
    assert integrate(plug_log(), 0, 250, by_counter=False).covered_s == 200
    assert integrate(plug_log(), 220, 280, by_counter=False).covered_s == 0
