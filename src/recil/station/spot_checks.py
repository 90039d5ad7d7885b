"""Estimates the error of the automatic answers from spot checks, and tests it against the limit."""

import math
from collections.abc import Mapping, Sequence

from pydantic import BaseModel, Field

LAST_CHECKS = 200
_FEWEST_FOR_A_MODEL = 30  # also the short window, in which a sudden rise shows
# Low, since the test is repeated after every check.
_CHANCE = 0.002


class SpotChecks(BaseModel):
    checked: int
    wrong: int
    max_error: float | None = Field(description="the model's limit, in percent")
    is_broken: bool = Field(description="whether the checks are plainly over that limit")


def judge_checks(
    checks: Sequence[tuple[int, str, str]],
    task: int,
    max_error: float | None,
    former_names: Mapping[str, str],
) -> SpotChecks:
    """Judge the latest checks. Those of earlier models count until `task`'s has enough."""
    own = [one for one in checks if one[0] == task]
    errors = [
        former_names.get(answer, answer) != former_names.get(label, label)
        for _, answer, label in (own if len(own) >= _FEWEST_FOR_A_MODEL else checks)
    ]
    is_broken = max_error is not None and any(
        _chance_of_at_least(sum(some), len(some), max_error / 100) < _CHANCE
        for some in (errors, errors[:_FEWEST_FOR_A_MODEL])
    )
    return SpotChecks(
        checked=len(errors), wrong=sum(errors), max_error=max_error, is_broken=is_broken
    )


def _chance_of_at_least(wrong: int, checked: int, rate: float) -> float:
    return sum(
        math.comb(checked, count) * rate**count * (1 - rate) ** (checked - count)
        for count in range(wrong, checked + 1)
    )
