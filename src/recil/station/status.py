"""Says how the station is doing: as JSON for its page, and as metrics for Prometheus."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector
from pydantic import BaseModel, Field

from recil import metric
from recil.errors import RecilError
from recil.reports.wording import leading_key, task_in_words, why_too_high
from recil.runs.folder import Run
from recil.runs.results import TaskRecord
from recil.runs.versions import certified_tasks
from recil.station.alarms import EQUIPMENT_CODES
from recil.station.drift import DRIFT_ALARMS
from recil.station.limit import LimitState
from recil.station.power import Energy, PowerMonitor
from recil.station.record import Row
from recil.station.review import Review
from recil.station.station import StationService

_COUNTED_ANSWERS = 1000
_ALARM_CODES = (*DRIFT_ALARMS, "error", *EQUIPMENT_CODES)


class Version(BaseModel):
    task: int
    learned: datetime
    classes: int
    accuracy: float = Field(description="in percent, on the photos that the run had for checking")
    may_be_too_high: bool
    changes: str
    is_held_back: bool = Field(description="whether it has failed the gate, even if it is in use")
    is_certified: bool


class SpotChecks(BaseModel):
    checked: int = Field(description="of the model that answers")
    wrong: int
    max_error: float | None = Field(description="the model's limit, in percent")
    is_broken: bool


class Limit(BaseModel):
    state: LimitState
    explanation: str


class Status(BaseModel):
    name: str
    task: int = Field(description="the one whose model answers")
    alarms: dict[str, str] = Field(description="a sentence for the operator, by code")
    answers: int = Field(
        default=0, description=f"how many are counted: the last {_COUNTED_ANSWERS:,} at most"
    )
    automatic: int = Field(default=0, description="those of them that needed no person")
    waiting: int = Field(default=0, description="answers that wait for a person")
    unlearned: int = Field(
        default=0, description="photos that were taught or removed since the last update"
    )
    limit: Limit
    manual_parts: dict[str, str] = Field(
        description="those that go to a person, each with why, and with what would change that"
    )
    spot_checks: SpotChecks
    energy: Energy | None
    versions: list[Version]
    may_teach: bool = False
    is_watching: bool = False


def status_of(station: StationService, review: Review, power: PowerMonitor) -> Status:
    """Return the station's status. Counts that cannot be read from the disk stay at 0."""
    current = station.current()
    trust = station.trust(current)
    limit = trust.limit
    status = Status(
        name=current.run.folder.name,
        task=current.task,
        alarms=station.alarms(),
        limit=Limit(state=limit.state, explanation=limit.explanation),
        manual_parts=trust.manual_parts,
        spot_checks=SpotChecks(
            checked=limit.checked,
            wrong=limit.wrong,
            max_error=limit.max_error,
            is_broken=limit.state == "broken",
        ),
        energy=power.energy(),
        versions=_versions(current.run),
    )
    with suppress(RecilError):  # the alarms matter most when the disk has failed
        status.automatic, status.answers = station.answers.count_automatic(_COUNTED_ANSWERS)
        status.unlearned = review.count_unlearned()
        status.waiting = station.answers.count_waiting()
    return status


def _versions(run: Run) -> list[Version]:
    """Return the tasks whose models the run still has, the latest first."""
    certified = certified_tasks(run)
    return [
        _version(task, is_certified=task.task in certified)
        for task in reversed(run.results.tasks)
        if run.model_file(task.task).exists() or task is run.results.deployed_task
    ]


def _version(task: TaskRecord, is_certified: bool) -> Version:
    accuracy_key = leading_key(task)
    return Version(
        task=task.task,
        learned=task.started,
        classes=int(task.metrics[metric.DATA_CLASSES]),
        accuracy=task.metrics[accuracy_key],
        may_be_too_high=bool(why_too_high(task, accuracy_key)),
        changes=task_in_words(task),
        is_held_back=bool(task.findings),
        is_certified=is_certified,
    )


class PrometheusMetrics(Collector):
    """Holds the registry behind /metrics, and adds the status to it at each scrape."""

    def __init__(self, station: StationService, review: Review, power: PowerMonitor) -> None:
        self._station = station
        self._review = review
        self._power = power

        self.registry = CollectorRegistry()
        self._answers = Counter(
            "recil_answers", "Answers, by class", ["answer"], registry=self.registry
        )
        self.request_seconds = Histogram(
            "recil_request_seconds", "The time that /predict takes", registry=self.registry
        )
        ProcessCollector(registry=self.registry)
        self.registry.register(self)

    def count_answer(self, row: Row) -> None:
        if row["answer"] is not None:
            self._answers.labels(row["answer"]).inc()

    def collect(self) -> Iterator[GaugeMetricFamily]:
        status = status_of(self._station, self._review, self._power)
        yield from _status_gauges(status)
        yield _alarm_gauge(status)
        if status.energy:
            yield from _energy_gauges(status.energy)


def _status_gauges(status: Status) -> Iterator[GaugeMetricFamily]:
    checks = status.spot_checks
    figures = [
        ("recil_model_task", "The task whose model answers", status.task),
        ("recil_waiting_answers", "Answers that wait for a person", status.waiting),
        ("recil_spot_checks_checked", "The latest spot checks that were reviewed", checks.checked),
        ("recil_spot_checks_wrong", "Those of them that were wrong", checks.wrong),
        ("recil_max_error_percent", "The model's limit on wrong answers", checks.max_error),
        ("recil_limit_certified", "1 while that is certified", status.limit.state == "certified"),
        ("recil_manual_parts", "Parts that go to a person", len(status.manual_parts)),
    ]
    for name, description, value in figures:
        if value is not None:
            yield GaugeMetricFamily(name, description, value)


def _alarm_gauge(status: Status) -> GaugeMetricFamily:
    gauge = GaugeMetricFamily("recil_alarm", "1 while an alarm is raised", labels=["code"])
    for code in _ALARM_CODES:
        gauge.add_metric([code], code in status.alarms)
    return gauge


def _energy_gauges(energy: Energy) -> Iterator[GaugeMetricFamily]:
    figures = [
        ("recil_idle_watts", "Power with no work", energy.idle_w),
        ("recil_wh_per_1000_parts", "Energy above idle", energy.wh_per_1000_parts),
    ]
    for name, description, value in figures:
        if value is not None:
            gauge = GaugeMetricFamily(name, description, labels=["source"])
            gauge.add_metric([energy.source], value)
            yield gauge
