"""What the station trusts its model with: how the limit stands, and which parts go to a person."""

import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from recil.errors import RecilError
from recil.models.onnx_runner import UNKNOWN, UNSURE, Model
from recil.runs.folder import Run
from recil.runs.results import TaskRecord
from recil.runs.versions import record_spot_checked
from recil.station.answer_log import AnswerLog, SureAnswer
from recil.station.limit import Evidence, Outcome, Verdict, judge_limit

_MAX_EVIDENCE = 5000  # the latest decisions and spot checks
_BOOST = 10  # of the share of spot checks, while the limit is in doubt
_MAX_BOOSTED_WAITING = 50  # so that checks do not pile up where nobody does them
_MISTAKEN = (
    "It was answered wrongly too often. It becomes automatic again once the station has learned "
    "those photos, or spot checks have certified the limit."
)


class Trust(NamedTuple):
    """The trust in the deployed model.

    Attributes:
        limit: How its limit on wrong answers stands.
        manual_in_model: The parts that the model itself leaves to a person, each with the reason.
        waiting_checks: How many of its spot checks wait.
    """

    limit: Verdict
    manual_in_model: Mapping[str, str]
    waiting_checks: int

    @property
    def manual_parts(self) -> dict[str, str]:
        """All parts that go to a person, each with why, and with what would change that."""
        mistaken = dict.fromkeys(sorted(self.limit.mistaken_classes), _MISTAKEN)
        return mistaken | dict(self.manual_in_model)

    def during_drift(self) -> "Trust":
        """Return it without any certificate, since that holds only for the usual photos."""
        if self.limit.state != "certified":
            return self
        return self._replace(limit=replace(self.limit, state="estimated"))

    def spot_check_percent(self, usual_percent: float) -> float:
        limit = self.limit
        is_in_doubt = limit.state != "certified" or limit.has_wrong_check
        if limit.max_error and is_in_doubt and self.waiting_checks < _MAX_BOOSTED_WAITING:
            return _BOOST * usual_percent
        return usual_percent


class TrustKeeper:
    """Works the trust out again whenever the model or the evidence changes. It is thread-safe."""

    def __init__(self, answers: AnswerLog) -> None:
        self._answers = answers
        self._lock = threading.Lock()
        self._basis: tuple[Model, Run, int] | None = None
        self._sure_answers: Sequence[SureAnswer] = []
        self._spot_checked: TaskRecord | None = None

    def trust_in(self, model: Model, run: Run, former_names: Mapping[str, str]) -> Trust:
        """Return the trust in a run's deployed model. `former_names` are those of its classes."""
        with self._lock:
            revision = self._answers.revision
            basis = self._basis
            if not (basis and basis[0] is model and basis[1] is run and basis[2] == revision):
                with suppress(RecilError):  # a full disk must not end an alarm
                    self._sure_answers = self._answers.sure_answers(_MAX_EVIDENCE)
                self._trust = self._work_out(model, run, former_names)
                self._basis = (model, run, revision)
            return self._trust

    def _work_out(self, model: Model, run: Run, former_names: Mapping[str, str]) -> Trust:
        lineage = _lineage(run, int(model.task or 0))
        if not lineage:  # the record is of another run than the last good model
            return Trust(judge_limit([], 0, model.max_error, is_certified=False), {}, 0)
        task = lineage[0]
        evidence = _evidence_of(self._sure_answers, lineage, model.classes, former_names)
        is_certified = bool(task.error_threshold and task.error_threshold.is_certified)
        limit = judge_limit(evidence, task.thresholds_fitted, model.max_error, is_certified)
        if limit.is_spot_checked and self._spot_checked != task:
            with suppress(RecilError):
                record_spot_checked(run, task)
                self._spot_checked = task
        waiting = [
            item
            for item in evidence
            if item.model == task.thresholds_fitted and item.outcome == "waiting"
        ]
        return Trust(limit, task.manual_classes, len(waiting))


def _evidence_of(
    sure_answers: Sequence[SureAnswer],
    lineage: Sequence[TaskRecord],
    classes: Sequence[str],
    former_names: Mapping[str, str],
) -> list[Evidence]:
    """Return the evidence on these tasks' models, under the deployed one's names for its `classes`.

    A model is named by when its thresholds were fitted, since a refit makes it another.
    """
    tasks = {task.task: task for task in lineage}
    name_in_model = {former_names.get(name, name): name for name in classes}

    def renamed(name: str) -> str:
        return name_in_model.get(former_names.get(name, name), name)

    evidence = []
    for sure in sure_answers:
        task = tasks.get(sure.task)
        # An undo frees a task's number, so an answer must also be younger than its task.
        if task is None or sure.time_s < task.started.timestamp():
            continue
        is_before_refit = sure.time_s < task.thresholds_fitted.timestamp()
        model = task.started if is_before_refit else task.thresholds_fitted

        outcome: Outcome
        if sure.decision is None:
            outcome = "waiting" if sure.has_photo else "lost"
        elif sure.decision == UNSURE:
            outcome = "unclear"
        else:
            outcome = "right" if renamed(sure.decision) == renamed(sure.answer) else "wrong"
        is_taught = sure.is_taught and sure.decision != UNKNOWN
        evidence.append(
            Evidence(sure.number, model, renamed(sure.answer), sure.is_check, outcome, is_taught)
        )
    return evidence


def _lineage(run: Run, task: int) -> list[TaskRecord]:
    """Return a task, the one that was deployed before it, and so on back to the first."""
    lineage = []
    wanted: int | None = task
    for record in reversed(run.results.tasks):
        if record.task == wanted:
            lineage.append(record)
            wanted = record.deployed_before
    return lineage
