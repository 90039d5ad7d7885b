"""Answers photos with a run's deployed model, logs each answer, and says how that is going."""

import io
import random
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from recil.data.appearance import appearance_of
from recil.data.catalog import Catalog
from recil.data.decoding import decode
from recil.errors import RecilError
from recil.inference.deployed import Deployment
from recil.inference.predictor import Look, ModelPredictor, Prediction
from recil.logs import log
from recil.models.onnx_runner import Model
from recil.runs.class_summaries import ClassSummary, read_class_summaries
from recil.runs.folder import Run
from recil.runs.split_file import read_split
from recil.station.answer_log import AnswerLog, Reason
from recil.station.drift import CAUSES, Drift, Normal
from recil.station.settings import MOST_MEGAPIXELS, ServeSettings
from recil.station.spot_checks import LAST_CHECKS, SpotChecks, judge_checks

Row = dict[str, Any]


class Current(NamedTuple):
    """The deployed model, with the run as it was last read."""

    model: Model
    run: Run
    portraits: Mapping[str, ClassSummary]  # by the names that the model answers


class Station:
    """Threads may share it. It goes on answering whatever happens to the disk."""

    def __init__(self, folder: Path, settings: ServeSettings, answers: AnswerLog, workers: int):
        self.folder, self.answers, self._settings = folder, answers, settings
        self.listeners: list[Callable[[Row], None]] = []
        self.latest: Row | None = None
        self.faults: dict[str, str] = {}  # the alarms that are not about the photos, by code
        self._drift = Drift(Normal.model_validate(answers.note("normal") or {}))
        self._deployment = Deployment(folder, settings.threads, settings.runtime, workers)
        self._lock = threading.Lock()
        self._splits: tuple[Run | None, dict[int | None, Catalog]] = None, {}
        self._current = self._with_portraits(self._deployment.model(), Run.open(folder))

    def current(self) -> Current:
        with self._lock:
            try:
                model, run = self._deployment.model(), self._deployment.run or self._current.run
                self.faults.pop("model", None)
            except RecilError as error:
                self.report(
                    "model", "The model's file is damaged. The last good one answers.", error
                )
                return self._current
            if model is not self._current.model:
                self._current = self._with_portraits(model, run)
            self._current = self._current._replace(run=run)
            return self._current

    def catalog(self, task: int | None = None) -> Catalog:
        """Return the photos and the classes of a task, by default of the run's last."""
        run = self.current().run
        if self._splits[0] is not run:
            self._splits = run, {}
        known = self._splits[1]
        task = None if task == len(run.results.tasks) - 1 else task
        return known.get(task) or known.setdefault(task, read_split(run, task))

    def look(self, model: Model, views: Sequence[bytes], file: str = "") -> Look:
        predictor = ModelPredictor(lambda: model, self._settings.top, self._settings.min_score)
        most_pixels = MOST_MEGAPIXELS * 10**6
        loads = (partial(decode, io.BytesIO(view), most_pixels=most_pixels) for view in views)
        first, *others = (predictor.look(load, "" if at else file) for at, load in enumerate(loads))
        return predictor.joined([first, *others]) if others else first

    def answer(
        self, views: Sequence[bytes], file: str = "", is_shown: bool = False, is_late: bool = False
    ) -> Row:
        """Give the views of one part one answer.

        A photo that `is_shown` stays, to be labelled. One that `is_late` is only logged, since its
        part has passed.
        """
        model, _, portraits = self.current()
        prediction, decoded, _ = self.look(model, views, file)
        time = datetime.now().astimezone().isoformat(timespec="milliseconds")
        row = prediction.as_row() | {"task": prediction.task, "time": time, "id": None}
        if decoded:
            portrait = portraits.get(prediction.top[0].name)
            self._drift.add(appearance_of(decoded.square), portrait, prediction.is_unknown)
            has_limit = bool(self._settings.min_score or model.max_error)
            row["doubtful"] = prediction.needs_review(has_limit)
            row["id"] = self._log(row, prediction, views, is_shown)
            if not is_late:
                self.announce(row)
        return row

    def announce(self, row: Row) -> None:
        self.latest = row
        for listener in self.listeners:
            listener(row)

    def spot_checks(self) -> SpotChecks:
        (model, run, _), checks = self.current(), []
        former_names: Mapping[str, str] = {}
        with suppress(RecilError):
            checks, former_names = (
                self.answers.spot_checks(LAST_CHECKS),
                self.catalog().former_names,
            )
        ancestors: set[int | None] = {int(model.task or 0)}  # without those that were rolled back
        for task in reversed(run.results.tasks):
            ancestors |= {task.deployed_before} if task.task in ancestors else set()
        checks = [one for one in checks if one[0] in ancestors]
        return judge_checks(checks, int(model.task or 0), model.max_error, former_names)

    def alarms(self) -> dict[str, str]:
        alarms = {code: CAUSES[code] for code in self._drift.causes()}
        if (checks := self.spot_checks()).is_broken:
            alarms["error"] = (
                f"{checks.wrong} of {checks.checked} spot checks were wrong, and the limit is "
                f"{checks.max_error:g}%. Check each part yourself, and call your engineer."
            )
        return alarms | self.faults

    def accept_drift(self) -> None:
        self.answers.set_note("normal", self._drift.accept().model_dump())

    def report(self, code: str, text: str, error: RecilError) -> None:
        if code not in self.faults:
            log.warning(f"{error.cause} {error.remedy}")
        self.faults[code] = text

    def _log(
        self, row: Row, prediction: Prediction, views: Sequence[bytes], is_shown: bool
    ) -> int | None:
        reason: Reason | None = "shown" if is_shown else None
        if prediction.is_unknown or prediction.is_unsure:
            reason = "refused"
        elif 100 * random.random() < self._settings.spot_check:
            reason = "spot_check"  # drawn first, so that doubtful answers have the same chance
        elif row["doubtful"]:
            reason = "doubted"
        try:
            number = self.answers.add(row, not row["doubtful"], reason, views)
        except RecilError as error:
            self.report("disk", "The disk is full or faulty. Answers are not recorded.", error)
            return None
        self.faults.pop("disk", None)
        return number

    def _with_portraits(self, model: Model, run: Run) -> Current:
        known = read_class_summaries(run)
        portraits = {name: known[name] for name in model.classes if name in known}
        self._drift.follow([*portraits.values()])
        return Current(model, run, portraits)
