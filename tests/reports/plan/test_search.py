"""Checks the search for a schedule against trying every schedule."""

from itertools import combinations
from typing import NamedTuple

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tests.support.comparisons import plan_of
from tests.support.results import made_up_results

TASK_COUNT = 6
ALL_SCHEDULES = [
    updates for count in range(TASK_COUNT) for updates in combinations(range(1, TASK_COUNT), count)
]


class Outcome(NamedTuple):
    """Each task's accuracy and energy under one schedule."""

    accuracies: list[float]
    kwh: list[float]


def random_outcomes(seed):
    """Return every schedule's outcome, in small whole numbers so that there are ties."""
    generator = np.random.default_rng(seed)
    shape = (TASK_COUNT, TASK_COUNT)  # indexed by [start, task]
    accuracy = generator.integers(40, 50, shape).astype(float)
    kwh = generator.integers(1, 6, shape).astype(float)

    tasks = range(TASK_COUNT)
    outcomes = {}
    for updates in ALL_SCHEDULES:
        starts = np.maximum.accumulate([task if task in updates else 0 for task in tasks])
        outcomes[updates] = Outcome(accuracy[starts, tasks].tolist(), kwh[starts, tasks].tolist())
    return outcomes


def plan_from_single_updates(outcomes, **target):
    """Plan from the runs with at most one update, which measure every task after every start."""
    runs = [
        made_up_results(outcome.accuracies, outcome.kwh, updates=updates)
        for updates, outcome in outcomes.items()
        if len(updates) <= 1
    ]
    return plan_of(runs, **target)


@given(seed=st.integers(0, 10**6), min_accuracy=st.integers(40, 47))
def test_the_cheapest_that_holds_an_accuracy(seed, min_accuracy):
    outcomes = random_outcomes(seed)
    plan = plan_from_single_updates(outcomes, min_accuracy=min_accuracy)

    holding = [outcome for outcome in outcomes.values() if min(outcome.accuracies) >= min_accuracy]
    if not holding:
        assert plan.best is None
        assert plan.best_rule is None
        return

    expected = min(holding, key=lambda outcome: (sum(outcome.kwh), -sum(outcome.accuracies)))
    assert plan.best.cost == sum(expected.kwh)
    assert sum(plan.best.accuracies) == sum(expected.accuracies)
    assert plan.best.accuracies == outcomes[plan.best.updates].accuracies
    if plan.best_rule:
        assert plan.best_rule.accuracies == outcomes[plan.best_rule.updates].accuracies


@given(seed=st.integers(0, 10**6), budget_kwh=st.integers(10, 24))
def test_the_best_within_a_budget_and_the_front(seed, budget_kwh):
    outcomes = random_outcomes(seed)
    plan = plan_from_single_updates(outcomes, budget_kwh=budget_kwh)

    affordable = [outcome for outcome in outcomes.values() if sum(outcome.kwh) <= budget_kwh]
    if affordable:
        expected = max(
            affordable, key=lambda outcome: (min(outcome.accuracies), sum(outcome.accuracies))
        )
        assert min(plan.best.accuracies) == min(expected.accuracies)
        assert sum(plan.best.accuracies) == sum(expected.accuracies)
    else:
        assert plan.best is None

    front = [(schedule.cost, min(schedule.accuracies)) for schedule in plan.front]
    assert front == unbeaten_points(outcomes)


def unbeaten_points(outcomes):
    """Return each total energy and lowest accuracy that no other is as good as in both."""
    points = {(sum(outcome.kwh), min(outcome.accuracies)) for outcome in outcomes.values()}
    unbeaten = []
    for kwh, lowest in sorted(points):
        others = points - {(kwh, lowest)}
        if not any(other_kwh <= kwh and accuracy >= lowest for other_kwh, accuracy in others):
            unbeaten.append((kwh, lowest))
    return unbeaten
