from datetime import timedelta

import pytest

from recil.energy.baseline import Baseline, measure_baseline, store_baseline, stored_baseline
from recil.energy.sampler import sampling
from recil.energy.shelly import ShellyMeter
from tests.support.fake_plug import FakePlug


def test_a_baseline_serves_the_same_host_and_meter_for_a_day(monkeypatch):
    with FakePlug(1, lambda _: 61.5) as plug, FakePlug(2) as other:
        meter, other_meter = ShellyMeter(plug.url), ShellyMeter(other.url)
        with sampling(meter) as sampler:
            baseline = measure_baseline(sampler, 1, lambda seconds: None)
    assert baseline.watts == pytest.approx(61.5)

    for age_h, serves in ((25, False), (23, True)):
        aged = baseline.model_copy(update={"measured": baseline.measured - timedelta(hours=age_h)})
        store_baseline(aged, meter)
        assert stored_baseline(meter) == (aged if serves else None)
    assert stored_baseline(other_meter) is None
    store_baseline(baseline.model_copy(update={"cpu_governor": "another"}), meter)
    assert stored_baseline(meter) is None
    store_baseline(baseline, meter)
    monkeypatch.setenv("RECIL_HOST", "another")
    assert stored_baseline(meter) is None


@pytest.mark.parametrize(
    ("watts", "spread_w", "drift_w", "is_steady"),
    [(60, 3, -4, True), (60, 9, 0, False), (60, 4, -8, False), (8, 1.5, 0, True)],
)
def test_steadiness(watts, spread_w, drift_w, is_steady):
    baseline = Baseline.model_construct(watts=watts, spread_w=spread_w, drift_w=drift_w)
    assert baseline.is_steady == is_steady
