"""Judges from people's decisions whether the line keeps the model's limit on wrong answers.

Two detectors can find the limit broken. One sees every answer that the model was sure of, and the
other only the spot checks, which are a random sample of those. For both, an answer is right until a
person says otherwise, so it does no harm if people report only mistakes.

Only spot checks can certify the limit. They count in the order in which they were drawn, up to the
first that still waits, so that leaving the hard ones for later proves nothing.
"""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from recil.station.sequential import LimitProof, RiseDetector
from recil.units import counted

LimitState = Literal["none", "estimated", "certified", "broken"]
# `unclear`: a person could not tell. `lost`: nobody can say any more, since the photo is gone.
Outcome = Literal["right", "wrong", "unclear", "waiting", "lost"]


class Evidence(NamedTuple):
    """An answer that the model was sure of, and that a person has decided or is to check."""

    number: int  # among all such answers, also those that nobody has looked at
    model: Hashable  # any value that tells the models apart
    answer: str
    is_check: bool
    outcome: Outcome
    is_taught: bool = False  # whether its photo is there for the next model to learn


@dataclass
class Verdict:
    """How the limit stands.

    Attributes:
        max_error: The model's limit in percent, if it has one.
        checked: How many spot checks of the deployed model are decided.
        wrong: How many of those were wrong.
        is_spot_checked: Whether the limit is certified by spot checks.
        has_wrong_check: Whether a recent spot check was wrong.
        breach: If the limit is broken, a clause with the figures that have shown it.
        mistaken_classes: If it is broken, the classes that were answered wrongly.
    """

    state: LimitState
    max_error: float | None
    checked: int = 0
    wrong: int = 0
    is_spot_checked: bool = False
    has_wrong_check: bool = False
    breach: str = ""
    mistaken_classes: set[str] = field(default_factory=set)

    @property
    def explanation(self) -> str:
        """Sentences for the operator."""
        if self.max_error is None:
            return "No limit on wrong answers is set. Your engineer can set one."
        limit = f"{self.max_error:g}%"
        if self.state == "broken":
            return (
                f"{self.breach}, and the limit is {limit}. The parts that were named wrongly now "
                "go to a person. Teach the parts that they really were. If those are none of ours, "
                "keep them off the line, and do the spot checks in Review."
            )
        if self.state == "certified":
            basis = "spot checks on this line" if self.is_spot_checked else "test photos"
            return f"At most {limit} of the automatic answers are wrong, as {basis} have shown."
        return (
            f"It is not shown yet that at most {limit} of the automatic answers are wrong. Do the "
            "spot checks in Review, which come more often until they have shown it."
        )


def judge_limit(
    evidence: Iterable[Evidence], model: Hashable, max_error: float | None, is_certified: bool
) -> Verdict:
    """Go through the evidence, the oldest first, and return how the limit stands at its end.

    Args:
        evidence: That of the deployed model, after any of the models that it was built on.
        model: The deployed model, as the evidence names it.
        max_error: Its limit in percent, if it has one.
        is_certified: Whether threshold photos have certified that limit.
    """
    evidence = list(evidence)
    verdict = Verdict("none", max_error)
    checks = [item.outcome for item in evidence if item.is_check and item.model == model]
    verdict.wrong = checks.count("wrong")
    verdict.checked = verdict.wrong + checks.count("right")
    if max_error is None:
        return verdict

    judge = _Judge(max_error / 100)
    for item in evidence:
        judge.add(item)
    judge.switch_to(model)

    verdict.has_wrong_check = judge.has_wrong_check
    if judge.breach:
        verdict.state = "broken"
        verdict.breach = judge.breach
        verdict.mistaken_classes = {mistake.answer for mistake in judge.mistakes}
    else:
        verdict.is_spot_checked = judge.proof.is_complete
        is_proven = verdict.is_spot_checked or (is_certified and not judge.was_broken)
        verdict.state = "certified" if is_proven and not judge.has_doubts else "estimated"
    return verdict


class _Judge:
    """Follows the evidence. A breach lasts until a proof that began after it, or until a lesson.

    Attributes:
        breach: While the limit is broken, a clause with the figures that have shown it.
        was_broken: Whether there has been a breach, which outweighs any test photos.
        mistakes: The wrong answers behind the breach, or behind the present suspicion.
    """

    def __init__(self, limit: float) -> None:
        self.breach = ""
        self.was_broken = False
        self.mistakes: list[Evidence] = []
        self.proof = LimitProof(limit)
        self._limit = limit
        self._of_answers = RiseDetector(limit)
        self._of_checks = RiseDetector(limit)
        self._model: Hashable = None
        self._last_number = 0
        self._is_check_waiting = False

    @property
    def has_wrong_check(self) -> bool:
        return self._of_checks.failures > 0

    @property
    def has_doubts(self) -> bool:
        """Whether recent mistakes point to a broken limit, without showing it yet."""
        return self._of_answers.is_suspicious or self._of_checks.is_suspicious

    def switch_to(self, model: Hashable) -> None:
        """Go on with the next model. It starts afresh if it has learned most of the mistakes."""
        if model == self._model:
            return
        self._model = model
        self._start_proof()
        taught = [mistake for mistake in self.mistakes if mistake.is_taught]
        if 2 * len(taught) > len(self.mistakes):
            self.breach = ""
            self._of_answers.reset()
            self._of_checks.reset()

    def add(self, item: Evidence) -> None:
        self.switch_to(item.model)
        undecided = max(0, item.number - self._last_number - 1)
        self._last_number = item.number
        self._of_answers.add(has_failed=False, times=undecided)
        if not (self.breach or self._of_answers.failures or self._of_checks.failures):
            self.mistakes.clear()

        is_wrong = item.outcome == "wrong"
        if is_wrong:
            self.mistakes.append(item)
        self._of_answers.add(is_wrong)
        if item.is_check:
            self._of_checks.add(is_wrong)
            self._add_to_proof(item.outcome)
        self._look_for_breach()

    def _add_to_proof(self, outcome: Outcome) -> None:
        if self.proof.is_complete or self._is_check_waiting:
            return
        if outcome == "waiting":
            self._is_check_waiting = True
        elif outcome == "lost":
            self._start_proof()
        else:
            self.proof.add(has_failed=outcome != "right")
            if self.proof.is_complete:
                self.breach = ""

    def _look_for_breach(self) -> None:
        detectors = {"automatic answer": self._of_answers, "spot check": self._of_checks}
        for noun, detector in detectors.items():
            if detector.has_risen:
                self.breach = (
                    f"In a run of {counted(detector.trials, noun)}, {detector.failures} were wrong"
                )
                self.was_broken = True
                detector.reset()  # so that a proof starts again for as long as the fault lasts
                self._start_proof()

    def _start_proof(self) -> None:
        self.proof = LimitProof(self._limit)
        self._is_check_waiting = False
