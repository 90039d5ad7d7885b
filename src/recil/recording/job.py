"""Meters a whole job: its windows, and also start-up, decoding, evaluation, export and uploads."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from datetime import UTC, datetime
from pathlib import Path

from recil import metric
from recil.config.settings import JobSettings
from recil.energy.baseline import Baseline, baseline_for, stated_idle_w
from recil.energy.metering import Metering, energy_metrics
from recil.energy.origin import EnergyOrigin
from recil.energy.sampler import PowerSampler, sampling
from recil.energy.sources import opened_meter
from recil.energy.utilisation import UtilisationWatch
from recil.host import Gpu, host_name
from recil.recording.job_start import Usage, take_job_start
from recil.runs import net_energy
from recil.runs.results import JobRecord, Results
from recil.units import JOULES_PER_KWH


class Job:
    """One call of `run`, `learn`, `resume`, `update` or `track`, with the meter that it holds."""

    def __init__(
        self, settings: JobSettings, sampler: PowerSampler | None, gpu: Gpu | None
    ) -> None:
        self.settings = settings
        self.sampler = sampler
        self.gpu = gpu
        self.meter = sampler.meter if sampler else None
        self._start = take_job_start()
        self._metered_from = Usage.now()._replace(unix_s=sampler.mark() if sampler else 0)
        self.baseline: Baseline | None = None
        self._has_tried_baseline = False

    def take_baseline(self) -> None:
        """Measure the idle power, unless it is known or the job has tried that already."""
        if self.sampler and not (self.baseline or self._has_tried_baseline):
            self._has_tried_baseline = True
            self.baseline = baseline_for(self.sampler, self.settings, self.gpu)

    def start_gpu(self) -> None:
        """Start a GPU, but take the idle baseline first, as the paper does."""
        if self.gpu:
            self.take_baseline()
            self.gpu.start()

    @contextmanager
    def metering(self, power_log: Path) -> Iterator[Metering]:
        """Append the readings to a CSV file during the block, which starts after the baseline."""
        with ExitStack() as stack:
            if self.sampler:
                stack.enter_context(self.sampler.writing_to(power_log))
            self.take_baseline()

            gpu_uuids = self.gpu.uuids if self.gpu else ()
            utilisation = UtilisationWatch(gpu_uuids, self._start.peak_memory_bytes)
            stack.callback(utilisation.close)
            baseline_flags = self.baseline.flags if self.baseline else ()
            metering = Metering(self.gpu, utilisation, self.sampler, self._origin(), baseline_flags)
            stack.callback(metering.abandon_window)
            yield metering

    def _origin(self) -> EnergyOrigin | None:
        """Describe the meter with its measured baseline, or else with the idle power as stated."""
        meter = self.meter
        baseline = self.baseline
        if meter is None:
            return None
        return EnergyOrigin(
            source=meter.source,
            meter=meter.identity,
            host=host_name(),
            baseline_w=baseline.watts if baseline else stated_idle_w(meter, self.settings),
            baseline_measured=baseline.measured if baseline else None,
            baseline_noise_w=baseline.noise_w if baseline else 0,
            exact_counter=meter.has_exact_counter,
        )

    def record(self, results: Results, first_task: int, origin: EnergyOrigin | None) -> JobRecord:
        """Return the job's figures up to now. It has learned the tasks from `first_task` on."""
        end = Usage.now()
        tasks = results.tasks[first_task:]
        cpu_s = end.cpu_s - self._start.cpu_s
        metrics = {metric.JOB_TIME_S: end.unix_s - self._start.unix_s, metric.JOB_CPU_S: cpu_s}
        metered_kwh = self._metered_kwh(origin)
        if origin and metered_kwh is not None:
            # Imports come before the meter can be opened, and are filled in by their CPU time.
            coverage = (end.cpu_s - self._metered_from.cpu_s) / cpu_s
            # Another run has metered that, and this job is charged for it.
            shared_kwh = sum(task.metrics.get(metric.ENERGY_SHARED_KWH, 0) for task in tasks)
            # Noise must not make the job seem cheaper than its own windows.
            own_kwh = max(metered_kwh, _windows_kwh(results, first_task) - shared_kwh)
            metrics[metric.JOB_COVERAGE] = coverage
            net_kwh = own_kwh / coverage + shared_kwh
            if net_kwh > net_energy.noise_kwh(origin, metrics[metric.JOB_TIME_S]):
                metrics[metric.JOB_NET_KWH] = net_kwh
        return JobRecord(
            tasks=[task.task for task in tasks],
            started=datetime.fromtimestamp(self._start.unix_s, UTC),
            energy=origin,
            metrics=metrics,
        )

    def _metered_kwh(self, origin: EnergyOrigin | None) -> float | None:
        if not (self.sampler and origin):
            return None
        start_s = self._metered_from.unix_s
        end_s = self.sampler.mark()
        integral = self.sampler.integrate(start_s, end_s)
        metrics, _ = energy_metrics(integral, end_s - start_s, origin.baseline_w)
        return metrics.get(metric.ENERGY_NET_KWH)


def _windows_kwh(results: Results, first_task: int) -> float:
    """Return the net energy of training and of metered predictions, from a task on."""
    total_kwh = 0.0
    for task in results.tasks[first_task:]:
        if energy := net_energy.of_tasks([task]):
            total_kwh += energy.kwh
    for window in results.use_windows:
        if window.task >= first_task and window.net_j:
            total_kwh += window.net_j / JOULES_PER_KWH
    return total_kwh


@contextmanager
def metered_job(settings: JobSettings, gpu: Gpu | None, purpose: str) -> Iterator[Job]:
    """Open the meter for exclusive use, and sample it during the block.

    `purpose` is shown to any other job that finds the meter in use.
    """
    with (
        opened_meter(settings.meter, gpu, purpose) as meter,
        sampling(meter) if meter else nullcontext() as sampler,
    ):
        yield Job(settings, sampler, gpu)
