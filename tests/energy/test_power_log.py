import time

from recil.energy.power_log import PowerLog, last_attempt_s
from recil.energy.sampler import sampling
from recil.energy.shelly import ShellyMeter
from tests.support.fake_plug import FakePlug

HEADER = b"unix_s,power_w,counter_j,uptime_s\n"


def test_failed_readings_and_torn_lines_are_passed_over(tmp_path):
    path = tmp_path / "power.csv"
    path.write_bytes(HEADER + b"1,50,,\n2,,,\n3,6\n\0\0\0,7,,\n5,80,9,9\n6,,,\n7,90,9,1")
    assert PowerLog.read(path).between().power_w.tolist() == [50, 80]
    assert last_attempt_s(path) == 6


def test_after_the_clock_was_set_back_the_later_readings_count(tmp_path):
    path = tmp_path / "power.csv"
    path.write_bytes(HEADER + b"1,10,,\n5,20,,\n6,30,,\n4,40,,\n5,50,,\n")
    assert PowerLog.read(path).between().power_w.tolist() == [10, 40, 50]


def test_a_recorder_adds_to_a_torn_log_and_outlives_any_fault_of_its_meter(tmp_path, monkeypatch):
    path = tmp_path / "power.csv"
    path.write_bytes(HEADER + b"1,50,,\n2,6")
    with FakePlug(1) as plug:
        meter = ShellyMeter(plug.url)
        reads = iter([lambda: 1 / 0, *[meter.read] * 99])
        monkeypatch.setattr(meter, "read", lambda: next(reads)())
        with sampling(meter) as sampler, sampler.writing_to(path):
            while not len(sampler.between(0, 1e12).power_w):
                sampler.mark()
                time.sleep(0.05)
    assert PowerLog.read(path).between().power_w.tolist()[:2] == [50, 100]
    assert path.read_bytes().count(HEADER) == 1
