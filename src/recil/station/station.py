"""The station's core: it answers photos with the deployed model, logs them, and raises alarms."""

import io
import random
import threading
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import NamedTuple

from recil.data.appearance import appearance_of
from recil.data.catalog import Catalog
from recil.data.decoding import decode
from recil.errors import RecilError
from recil.inference.deployed import Deployment
from recil.inference.predictor import ModelPredictor, Prediction, PredictionDetails
from recil.logs import log
from recil.models.onnx_runner import Model
from recil.runs.class_summaries import ClassSummary, read_class_summaries
from recil.runs.folder import Run
from recil.runs.split_file import read_split
from recil.station.answer_log import AnswerLog, AnswerRow, KeepReason
from recil.station.drift import DRIFT_ALARMS, AcceptedDrift, DriftDetector
from recil.station.settings import MAX_MEGAPIXELS, ServeSettings
from recil.station.spot_checks import LONG_WINDOW, SpotChecks, judge_checks

_ACCEPTED_DRIFT_NOTE = "normal"


class CurrentModel(NamedTuple):
    """The deployed model, with its run as that was last read."""

    model: Model
    run: Run
    class_summaries: Mapping[str, ClassSummary]  # by the names that the model answers

    @property
    def task(self) -> int:
        return int(self.model.task or 0)


class _CatalogCache(NamedTuple):
    run: Run | None  # the record that the catalogs belong to
    by_task: dict[int | None, Catalog]


class StationService:
    """Answers photos. It is thread-safe, and goes on answering whatever happens to the disk.

    Attributes:
        folder: The run's folder.
        answers: The log of answers.
        listeners: Functions that are called with each answer that is announced.
        latest_answer: The last answer that was announced.
        faults: The alarms about the equipment, as a sentence for the operator by code.
    """

    def __init__(
        self, folder: Path, settings: ServeSettings, answers: AnswerLog, workers: int
    ) -> None:
        self.folder = folder
        self.answers = answers
        self.listeners: list[Callable[[AnswerRow], None]] = []
        self.latest_answer: AnswerRow | None = None
        self.faults: dict[str, str] = {}

        self._settings = settings
        self._lock = threading.Lock()
        self._catalogs = _CatalogCache(run=None, by_task={})
        accepted_drift = AcceptedDrift.model_validate(answers.note(_ACCEPTED_DRIFT_NOTE) or {})
        self._drift = DriftDetector(accepted_drift)
        self._deployment = Deployment(folder, settings.threads, settings.runtime, workers)
        self._current = self._switch_model(self._deployment.model(), Run.open(folder))

    def current(self) -> CurrentModel:
        """Return the deployed model, following updates and rollbacks, or else the last good one."""
        with self._lock:
            try:
                model = self._deployment.model()
            except RecilError as error:
                alarm = "The model's file is damaged. The last good one answers."
                self.report_fault("model", alarm, error)
                return self._current
            self.clear_fault("model")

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

    def look(self, model: Model, views: Sequence[bytes], file: str = "") -> PredictionDetails:
        """Classify the encoded views of one part, without logging anything."""
        predictor = ModelPredictor(lambda: model, self._settings.top, self._settings.min_score)
        looks = []
        for index, view in enumerate(views):
            load = partial(decode, io.BytesIO(view), most_pixels=MAX_MEGAPIXELS * 10**6)
            looks.append(predictor.look(load, file if index == 0 else ""))
        return looks[0] if len(looks) == 1 else predictor.joined(looks)

    def answer(
        self,
        views: Sequence[bytes],
        file: str = "",
        keep_photos: bool = False,
        is_late: bool = False,
    ) -> AnswerRow:
        """Give the views of one part one answer, log it, and announce it.

        If a view cannot be decoded, the row has an `error`, and is neither logged nor announced.

        Args:
            views: The encoded photos.
            file: Their name, if they have one.
            keep_photos: Keep them in the log even if they need no review, to be labelled.
            is_late: Do not announce the answer, since the part has passed.
        """
        model, _, class_summaries = self.current()
        prediction, decoded, _ = self.look(model, views, file)
        time = datetime.now().astimezone().isoformat(timespec="milliseconds")
        row = prediction.as_row() | {"task": prediction.task, "time": time, "id": None}
        if not decoded:
            return row

        predicted_class = class_summaries.get(prediction.top[0].name)
        self._drift.add(appearance_of(decoded.square), predicted_class, prediction.is_unknown)

        has_limit = bool(self._settings.min_score or model.max_error)
        is_doubtful = prediction.needs_review(has_limit)
        row["doubtful"] = is_doubtful
        reason = self._reason_to_keep(prediction, is_doubtful, keep_photos)
        row["id"] = self._log_answer(row, reason, views)
        if not is_late:
            self.announce(row)
        return row

    def announce(self, row: AnswerRow) -> None:
        """Pass an answer to the page and to the listeners."""
        self.latest_answer = row
        for listener in self.listeners:
            listener(row)

    def spot_checks(self) -> SpotChecks:
        """Judge the latest spot checks, without those of models that were rolled back."""
        current = self.current()
        try:
            checks = self.answers.spot_checks(LONG_WINDOW)
            former_names = self.catalog().former_names
        except RecilError:
            checks = []
            former_names = {}

        lineage = _lineage(current.run, current.task)
        checks = [check for check in checks if check.task in lineage]
        return judge_checks(checks, current.task, current.model.max_error, former_names)

    def alarms(self) -> dict[str, str]:
        """Return a sentence for the operator for each alarm that is raised, by its code."""
        alarms = {code: DRIFT_ALARMS[code] for code in self._drift.causes()}
        checks = self.spot_checks()
        if checks.is_broken:
            alarms["error"] = (
                f"{checks.wrong} of {checks.checked} spot checks were wrong, and the limit is "
                f"{checks.max_error:g}%. Check each part yourself, and call your engineer."
            )
        return alarms | self.faults

    def accept_drift(self) -> None:
        accepted_drift = self._drift.accept()
        self.answers.set_note(_ACCEPTED_DRIFT_NOTE, accepted_drift.model_dump())

    def report_fault(self, code: str, alarm: str, error: RecilError) -> None:
        """Show `alarm` to the operator until the fault is cleared, and log `error` once."""
        if code not in self.faults:
            log.warning(f"{error.cause} {error.remedy}")
        self.faults[code] = alarm

    def clear_fault(self, code: str) -> None:
        self.faults.pop(code, None)

    def _reason_to_keep(
        self, prediction: Prediction, is_doubtful: bool, keep_photos: bool
    ) -> KeepReason | None:
        if prediction.is_unknown or prediction.is_unsure:
            return "refused"
        # Drawn before the test for doubt, so that doubtful answers have the same chance.
        if 100 * random.random() < self._settings.spot_check:
            return "spot_check"
        if is_doubtful:
            return "doubted"
        return "shown" if keep_photos else None

    def _log_answer(
        self, row: AnswerRow, reason: KeepReason | None, views: Sequence[bytes]
    ) -> int | None:
        """Return the answer's id in the log, or None if the disk has failed."""
        is_automatic = not row["doubtful"]
        try:
            answer_id = self.answers.add(row, is_automatic, reason, views)
        except RecilError as error:
            alarm = "The disk is full or faulty. Answers are not recorded."
            self.report_fault("disk", alarm, error)
            return None
        self.clear_fault("disk")
        return answer_id

    def _switch_model(self, model: Model, run: Run) -> CurrentModel:
        """Read the summaries of a new model's classes, and measure drift against them."""
        stored = read_class_summaries(run)
        class_summaries = {name: stored[name] for name in model.classes if name in stored}
        self._drift.follow(list(class_summaries.values()))
        return CurrentModel(model, run, class_summaries)


def _lineage(run: Run, task: int) -> set[int]:
    """Return `task`, the task that was deployed before it, and so on back to the first."""
    lineage = {task}
    for record in reversed(run.results.tasks):
        if record.task in lineage and record.deployed_before is not None:
            lineage.add(record.deployed_before)
    return lineage
