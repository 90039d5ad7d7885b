"""The station's core: it answers photos with the deployed model, and gives each part its record."""

import io
import random
import threading
from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from recil.data.appearance import appearance_of
from recil.data.catalog import Catalog
from recil.data.decoding import Framing, decode
from recil.energy.clock import Poller
from recil.errors import RecilError
from recil.inference.deployed import Deployment
from recil.inference.predictor import ModelPredictor, Prediction, PredictionDetails
from recil.models.onnx_runner import Model
from recil.runs.class_summaries import ClassSummary, read_class_summaries
from recil.runs.folder import Run
from recil.runs.split_file import read_split
from recil.station.alarms import EquipmentAlarms
from recil.station.answer_log import AnswerLog, Entry, KeepReason, WatchedFile, now_as_text
from recil.station.drift import DRIFT_ALARMS, DriftDetector, UsualFigures
from recil.station.record import EMPTY_RECORD, Reason, Row, Source
from recil.station.settings import MAX_MEGAPIXELS, ServeSettings
from recil.station.trust import Trust, TrustKeeper

_USUAL_FIGURES_NOTE = "normal"
_UPKEEP_PERIOD_S = 0.25
_RECENT_PARTS = 50
_RECENT_MB = 32


class CurrentModel(NamedTuple):
    """The deployed model, with its run as that was last read."""

    model: Model
    run: Run
    class_summaries: Mapping[str, ClassSummary]  # by the names that the model answers

    @property
    def task(self) -> int:
        return int(self.model.task or 0)

    @property
    def framing(self) -> Framing:
        return Framing.from_metadata(self.model.preprocessing)


class Shot(NamedTuple):
    """The photos of one part, and how they have come."""

    views: Sequence[bytes]  # encoded
    source: Source
    file: str = ""
    reference: str | None = None
    keeps_photos: bool = False  # in the log, to be labelled, even if they need no review
    is_late: bool = False  # whether the part has passed
    may_be_incomplete: bool = False
    watched: WatchedFile | None = None


class _CatalogCache(NamedTuple):
    run: Run | None  # the record that the catalogs belong to
    by_task: dict[int | None, Catalog]


class StationService:
    """Answers photos. It is thread-safe, and goes on answering whatever happens to the disk.

    Attributes:
        folder: The run's folder.
        answers: The log.
        equipment: The alarms about the equipment.
        workers: The threads on which all photos are decoded, which bounds the memory for that.
        on_answer: Functions that are called with each record, in the order of the ids.
        on_decision: Functions that are called with each record that a person has just decided.
        latest_answer: The last record that was not late.
    """

    def __init__(
        self, folder: Path, settings: ServeSettings, answers: AnswerLog, workers: int
    ) -> None:
        self.folder = folder
        self.answers = answers
        self.equipment = EquipmentAlarms()
        self.workers = ThreadPoolExecutor(workers)
        self.on_answer: list[Callable[[Row], None]] = []
        self.on_decision: list[Callable[[Row], None]] = []
        self.latest_answer: Row | None = None

        self._settings = settings
        self._model_lock = threading.Lock()
        self._record_lock = threading.Lock()
        self._recent_views = OrderedDict[int, Sequence[bytes]]()
        self._catalogs = _CatalogCache(run=None, by_task={})
        self._trust = TrustKeeper(answers)
        self._saved_figures = answers.note(_USUAL_FIGURES_NOTE) or {}
        self._drift = DriftDetector(UsualFigures.model_validate(self._saved_figures))
        self._deployment = Deployment(folder, settings.threads, settings.runtime, workers)
        self._current = self._switch_model(self._deployment.model(), Run.open(folder))
        self._upkeep = Poller(self._keep_log, _UPKEEP_PERIOD_S)

    def close(self) -> None:
        self.workers.shutdown()
        self._upkeep.stop()

    # The model

    def current(self) -> CurrentModel:
        """Return the deployed model, following updates and rollbacks, or else the last good one."""
        with self._model_lock:
            try:
                model = self._deployment.model()
            except RecilError as error:
                alarm = "The model's file is damaged. The last good one answers."
                self.equipment.report("model", alarm, error)
                return self._current
            self.equipment.clear("model")

            run = self._deployment.run or self._current.run
            if model is self._current.model:
                self._current = self._current._replace(run=run)
            else:
                self._current = self._switch_model(model, run)
            return self._current

    def catalog(self, task: int | None = None) -> Catalog:
        """Return the photos and the classes of a task, by default of the run's last."""
        run = self.current().run
        if task == len(run.results.tasks) - 1:
            task = None

        if self._catalogs.run is not run:
            self._catalogs = _CatalogCache(run, by_task={})
        catalogs = self._catalogs.by_task
        if task not in catalogs:
            catalogs[task] = read_split(run, task)
        return catalogs[task]

    def trust(self, current: CurrentModel | None = None) -> Trust:
        current = current or self.current()
        former_names = {}
        with suppress(RecilError):
            former_names = self.catalog().former_names
        trust = self._trust.trust_in(current.model, current.run, former_names)
        return trust.during_drift() if self._drift.causes() else trust

    # Answers

    def look(self, model: Model, views: Sequence[bytes], file: str = "") -> PredictionDetails:
        """Classify the encoded views of one part, without logging anything. Call it on a worker."""
        predictor = ModelPredictor(lambda: model, self._settings.top, self._settings.min_score)
        looks = []
        for index, view in enumerate(views):
            load = partial(decode, io.BytesIO(view), most_pixels=MAX_MEGAPIXELS * 10**6)
            looks.append(predictor.look(load, file if index == 0 else ""))
        return looks[0] if len(looks) == 1 else predictor.joined(looks)

    def answer(self, shot: Shot) -> Row:
        """Classify a part, and return its record. Call it on a worker."""
        current = self.current()
        return self.record(shot, current, self.look(current.model, shot.views, shot.file))

    def record(self, shot: Shot, current: CurrentModel, look: PredictionDetails) -> Row:
        """Decide whether a person must see the part, log its record, and announce that."""
        prediction = look.prediction
        if look.decoded:
            predicted_class = current.class_summaries.get(prediction.top[0].name)
            self._drift.add(appearance_of(look.decoded.square), predicted_class, prediction)

        trust = self.trust(current)
        has_limit = bool(self._settings.min_score or current.model.max_error)
        reason = _reason_for_doubt(prediction, shot, trust, has_limit)
        is_model_sure = reason is None
        if is_model_sure and prediction.answer in trust.limit.mistaken_classes:
            reason = "manual_part"

        row = {"id": None, **EMPTY_RECORD, **prediction.as_row()}
        row |= {
            "time": now_as_text(),
            "source": shot.source,
            "file": shot.file,
            "reference": shot.reference,
            "doubtful": reason is not None,
            "reason": reason,
            "task": current.task,
            "late": shot.is_late,
        }
        check_percent = trust.spot_check_percent(self._settings.spot_check)
        if is_model_sure and 100 * random.random() < check_percent:
            keep_reason: KeepReason | None = "spot_check"
        else:
            keep_reason = _reason_to_keep(prediction, shot, is_doubtful=reason is not None)
        self._announce(Entry(row, is_model_sure, keep_reason, shot.views, shot.watched))
        return row

    def views_of(self, answer_id: int) -> Sequence[bytes]:
        """Return an answer's photos, if it is recent or waits for review."""
        return self._recent_views.get(answer_id) or self.answers.photos(answer_id)

    # Alarms

    def alarms(self) -> dict[str, str]:
        """Return a sentence for the operator for each alarm that is raised, by its code."""
        alarms = {code: DRIFT_ALARMS[code] for code in self._drift.causes()}
        limit = self.trust().limit
        if limit.state == "broken":
            alarms["error"] = limit.explanation
        self._report_log()
        return alarms | self.equipment.raised()

    def accept(self, code: str | None) -> None:
        """End the alarm with this code if a person may, or else all alarms about drift."""
        if code:
            self.equipment.accept_notice(code)
        self._drift.accept([cause for cause in self._drift.causes() if code in (None, cause)])
        self._save_usual_figures()

    def _announce(self, entry: Entry) -> None:
        row = entry.row
        with self._record_lock:
            self.answers.add(entry)
            if not row["error"]:
                self._remember_views(row["id"], entry.views)
            if not row["late"]:
                self.latest_answer = row
            for listener in self.on_answer:
                listener(row)

    def _remember_views(self, answer_id: int, views: Sequence[bytes]) -> None:
        """Keep the latest photos in memory, so that an operator can see and correct any answer."""
        recent = self._recent_views
        recent[answer_id] = views
        while len(recent) > 1:
            size_mb = sum(len(view) for kept in recent.values() for view in kept) / 1e6
            if len(recent) <= _RECENT_PARTS and size_mb <= _RECENT_MB:
                break
            recent.popitem(last=False)

    def _keep_log(self) -> None:
        self.answers.save()
        self._report_log()
        with suppress(RecilError):
            self._save_usual_figures()

    def _report_log(self) -> None:
        if fault := self.answers.fault:
            alarm = "The disk is full or faulty. The latest answers are not saved yet."
            self.equipment.report("disk", alarm, fault)
        else:
            self.equipment.clear("disk")
        if self.answers.file.was_damaged:
            self.answers.file.was_damaged = False
            self.equipment.notify("log", "The log was damaged, and a new one has begun.")

    def _save_usual_figures(self) -> None:
        figures = self._drift.usual.model_dump()
        if figures != self._saved_figures:
            self.answers.set_note(_USUAL_FIGURES_NOTE, figures)
            self._saved_figures = figures

    def _switch_model(self, model: Model, run: Run) -> CurrentModel:
        """Read the summaries of a new model's classes, and measure drift against them."""
        stored = read_class_summaries(run)
        class_summaries = {name: stored[name] for name in model.classes if name in stored}
        self._drift.follow(int(model.task or 0), list(class_summaries.values()))
        return CurrentModel(model, run, class_summaries)


def _reason_for_doubt(
    prediction: Prediction, shot: Shot, trust: Trust, has_limit: bool
) -> Reason | None:
    """Return why the model cannot answer a photo by itself, or None if it can."""
    if prediction.fault:
        return "unreadable"
    if shot.may_be_incomplete:
        return "incomplete"
    if prediction.is_unknown:
        return "unknown"
    if prediction.top[0].name in trust.manual_in_model:
        return "manual_part"
    return "unsure" if prediction.needs_review(has_limit) else None


def _reason_to_keep(prediction: Prediction, shot: Shot, is_doubtful: bool) -> KeepReason | None:
    if prediction.fault:
        return None
    if prediction.is_unknown or prediction.is_unsure:
        return "refused"
    if is_doubtful:
        return "doubted"
    return "shown" if shot.keeps_photos else None
