"""Estimates the error rate of the automatic answers from spot checks, and tests it."""

import math
from collections.abc import Mapping, Sequence

from pydantic import BaseModel, Field

from recil.station.answer_log import ReviewedCheck

LONG_WINDOW = 200  # how many of the latest checks count
_SHORT_WINDOW = 30  # tested as well, so that a sudden rise shows
_MIN_CHECKS_OF_A_MODEL = 30
_SIGNIFICANCE = 0.002  # low, since the test is repeated after every check


class SpotChecks(BaseModel):
    checked: int
    wrong: int
    max_error: float | None = Field(description="the model's limit, in percent")
    is_broken: bool = Field(description="whether the checks are plainly over that limit")


def judge_checks(
    checks: Sequence[ReviewedCheck],
    task: int,
    max_error: float | None,
    former_names: Mapping[str, str],
) -> SpotChecks:
    """Count the wrong answers among spot checks, and test them against the model's error limit.

    Args:
        checks: The reviewed checks, the latest first.
        task: The deployed model's task. Checks of earlier models count until it has enough.
        max_error: The model's limit on wrong automatic answers, in percent, if it has one.
        former_names: The present name of each class that was renamed.
    """
    checks_of_model = [check for check in checks if check.task == task]
    if len(checks_of_model) >= _MIN_CHECKS_OF_A_MODEL:
        checks = checks_of_model

    errors = [_is_wrong(check, former_names) for check in checks]
    is_broken = False
    if max_error is not None:
        windows = [errors, errors[:_SHORT_WINDOW]]
        is_broken = any(_p_value(window, max_error / 100) < _SIGNIFICANCE for window in windows)
    return SpotChecks(
        checked=len(errors), wrong=sum(errors), max_error=max_error, is_broken=is_broken
    )


def _is_wrong(check: ReviewedCheck, former_names: Mapping[str, str]) -> bool:
    answer = former_names.get(check.answer, check.answer)
    label = former_names.get(check.label, check.label)
    return answer != label


def _p_value(errors: Sequence[bool], error_rate: float) -> float:
    """Return the binomial probability of at least so many errors, without importing SciPy."""
    checked = len(errors)
    return sum(
        math.comb(checked, wrong) * error_rate**wrong * (1 - error_rate) ** (checked - wrong)
        for wrong in range(sum(errors), checked + 1)
    )
