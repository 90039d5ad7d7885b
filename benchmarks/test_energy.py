"""What measuring energy costs."""

import time
from datetime import UTC, datetime

import numpy as np

from benchmarks.ratios import FIGURES
from recil.energy.integration import integrate
from recil.energy.meter import Reading
from recil.energy.origin import EnergyOrigin
from recil.energy.power_log import PowerLog, csv_line
from recil.energy.sampler import sampling
from recil.energy.shelly import ShellyMeter
from recil.reports.plots.power import plot_power
from recil.runs.results import Results, TaskRecord
from tests.support.commands import plug_sim

SAMPLING_S = 30
SIX_DAYS_S = 6 * 86_400
TASKS = 26
START_S = 1.7e9


def test_sampling_a_plug(tmp_path):
    with (
        plug_sim() as url,
        sampling(ShellyMeter(url)) as sampler,
        sampler.writing_to(tmp_path / "power.csv"),
    ):
        started_cpu_s = time.process_time()
        time.sleep(SAMPLING_S)
        percent = 100 * (time.process_time() - started_cpu_s) / SAMPLING_S
    assert len(sampler.between(0, np.inf).times_s) >= SAMPLING_S - 1
    FIGURES["sampling a plug at 1 Hz"] = (percent, "% of a core")


def test_a_log_of_six_days(tmp_path, benchmark):
    power_w = np.random.default_rng(0).normal(200, 10, SIX_DAYS_S)
    counter_j = power_w.cumsum()
    with (tmp_path / "power.csv").open("w") as file:
        for second in range(SIX_DAYS_S):
            reading = Reading(power_w[second], counter_j[second], uptime_s=second)
            file.write(csv_line(START_S + second, reading))

    origin = EnergyOrigin(
        source="simulated", meter="", host="", baseline_w=60, baseline_measured=None
    )
    task_s = SIX_DAYS_S / TASKS
    starts_s = START_S + task_s * np.arange(TASKS)
    tasks = [
        TaskRecord.model_construct(
            task=number,
            kind="incremental",
            started=datetime.fromtimestamp(start_s, UTC),
            metrics={"time/train_s": task_s},
        )
        for number, start_s in enumerate(starts_s)
    ]
    results = Results.model_construct(name="six days", synthetic_data=True, tasks=tasks)

    def read_integrate_and_plot():
        log = PowerLog.read(tmp_path / "power.csv")
        plot_power(results, origin, log, tmp_path / "power.png")
        return sum(
            integrate(log, start_s, start_s + task_s, by_counter=False).joules
            for start_s in starts_s
        )

    energy_j = benchmark.pedantic(read_integrate_and_plot)
    assert abs(energy_j / power_w.sum() - 1) < 1e-4
    FIGURES["reading, integrating and plotting six days at 1 Hz"] = (benchmark.stats["mean"], "s")
