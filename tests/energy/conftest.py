import pytest

from tests.support.metering import speed_up_sampling


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    speed_up_sampling(monkeypatch)
    monkeypatch.setattr("recil.energy.meter._MIN_AVERAGING_S", 0.05)
    monkeypatch.setattr("recil.energy.http_client._RETRY_PAUSE_S", 0.05)
