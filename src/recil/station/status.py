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
from recil.station.drift import CAUSES
from recil.station.power import Energy, PowerWatch
from recil.station.review import Review
from recil.station.spot_checks import SpotChecks
from recil.station.station import Row, Station

_LAST_ANSWERS = 1000
_ALARMS = (*CAUSES, "error", "disk", "log", "meter", "model", "mqtt", "watch")


class Version(BaseModel):
    task: int
    learned: datetime
    classes: int
    accuracy: float = Field(description="in percent, on the photos that the run had for checking")
    may_be_too_high: bool
    changes: str
    is_held_back: bool


class Status(BaseModel):
    name: str
    task: int = Field(description="the one whose model answers")
    alarms: dict[str, str] = Field(description="a sentence for the operator, by code")
    answers: int = Field(
        default=0, description=f"how many are counted: the last {_LAST_ANSWERS:,} at most"
    )
    automatic: int = Field(default=0, description="those of them that needed no person")
    waiting: int = Field(default=0, description="answers that wait for a person")
    unlearned: int = Field(
        default=0, description="photos that were taught or removed since the last update"
    )
    spot_checks: SpotChecks
    energy: Energy | None
    versions: list[Version]
    may_teach: bool = False
    is_watching: bool = False


def status_of(station: Station, review: Review, power: PowerWatch) -> Status:
    model, run, _ = station.current()
    status = Status(
        name=run.folder.name,
        task=int(model.task or 0),
        alarms=station.alarms(),
        spot_checks=station.spot_checks(),
        energy=power.energy(),
        versions=_versions(run),
    )
    with suppress(RecilError):  # the alarms matter most when the disk has failed
        status.automatic, status.answers = station.answers.automated(_LAST_ANSWERS)
        status.waiting, status.unlearned = station.answers.count_waiting(), review.count_unlearned()
    return status


def _versions(run: Run) -> list[Version]:
    return [
        Version(
            task=task.task,
            learned=task.started,
            classes=int(task.metrics[metric.DATA_CLASSES]),
            accuracy=task.metrics[leading_key(task)],
            may_be_too_high=bool(why_too_high(task, leading_key(task))),
            changes=task_in_words(task),
            is_held_back=task.held_back,
        )
        for task in reversed(run.results.tasks)
        if run.model_file(task.task).exists() or task is run.results.deployed_task
    ]


class Metrics(Collector):
    def __init__(self, station: Station, review: Review, power: PowerWatch) -> None:
        self._sources, self.registry = (station, review, power), CollectorRegistry()
        self._answers = Counter(
            "recil_answers", "Answers, by class", ["answer"], registry=self.registry
        )
        self.seconds = Histogram(
            "recil_request_seconds", "The time that /predict takes", registry=self.registry
        )
        ProcessCollector(registry=self.registry)
        self.registry.register(self)

    def count(self, row: Row) -> None:
        if row["answer"] is not None:
            self._answers.labels(row["answer"]).inc()

    def collect(self) -> Iterator[GaugeMetricFamily]:
        status = status_of(*self._sources)
        checks, energy = status.spot_checks, status.energy
        for name, text, value in (
            ("model_task", "The task whose model answers", status.task),
            ("waiting_answers", "Answers that wait for a person", status.waiting),
            ("spot_checks_checked", "The latest spot checks that were reviewed", checks.checked),
            ("spot_checks_wrong", "Those of them that were wrong", checks.wrong),
            ("max_error_percent", "The model's limit on wrong answers", checks.max_error),
        ):
            if value is not None:
                yield GaugeMetricFamily(f"recil_{name}", text, value)
        alarm = GaugeMetricFamily("recil_alarm", "1 while an alarm is raised", labels=["code"])
        for code in _ALARMS:
            alarm.add_metric([code], code in status.alarms)
        yield alarm
        if not energy:
            return
        for name, text, value in (
            ("idle_watts", "Power with no work", energy.idle_w),
            ("wh_per_1000_parts", "Energy above idle", energy.wh_per_1000_parts),
        ):
            if value is not None:
                gauge = GaugeMetricFamily(f"recil_{name}", text, labels=["source"])
                gauge.add_metric([energy.source], value)
                yield gauge
