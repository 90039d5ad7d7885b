from itertools import chain, repeat
from unittest.mock import Mock

from recil.energy.power_log import PowerLog, last_attempt_s
from recil.energy.sampler import sampling
from tests.support.metering import ScriptedMeter, wait_for_reading, wait_until

HEADER = b"unix_s,power_w,counter_j,uptime_s\n"


def powers_in(path):
    return PowerLog.read(path).between().power_w.tolist()


def test_failed_readings_and_torn_lines_are_passed_over(tmp_path):
    lines = [
        b"1,50,,\n",
        b"2,,,\n",  # a failed reading
        b"3,6\n",  # cut short by a full disk
        b"\0\0\0,7,,\n",  # damaged by a power cut
        b"5,80,9,9\n",
        b"6,,,\n",
        b"7,90,9,1",  # not finished
    ]
    path = tmp_path / "power.csv"
    path.write_bytes(HEADER + b"".join(lines))
    assert powers_in(path) == [50, 80]
    assert last_attempt_s(path) == 6


def test_after_the_clock_was_set_back_the_later_readings_count(tmp_path):
    path = tmp_path / "power.csv"
    path.write_bytes(HEADER + b"1,10,,\n5,20,,\n6,30,,\n4,40,,\n5,50,,\n")
    assert powers_in(path) == [10, 40, 50]


def test_a_sampler_appends_to_a_torn_log(tmp_path):
    path = tmp_path / "power.csv"
    path.write_bytes(HEADER + b"1,50,,\n2,6")
    with sampling(ScriptedMeter(lambda: 100)) as sampler, sampler.writing_to(path):
        wait_until(lambda: len(powers_in(path)) > 1)
    assert powers_in(path)[:2] == [50, 100]
    assert path.read_bytes().count(HEADER) == 1
    assert b"\n2,6\n" in path.read_bytes()


def test_a_sampler_outlives_any_fault_of_its_meter():
    watts = Mock(side_effect=chain([ZeroDivisionError], repeat(100)))
    with sampling(ScriptedMeter(watts)) as sampler:
        wait_for_reading(sampler)
    assert sampler.between(0, float("inf")).power_w[0] == 100
