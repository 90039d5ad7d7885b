"""Against trying every schedule."""

from itertools import combinations

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from recil.config.comparison import PlanSettings
from recil.reports.plan.choice import make_plan
from tests.support.results import in_no_folder, made_up

TASKS = 6
SCHEDULES = [one for size in range(TASKS) for one in combinations(range(1, TASKS), size)]


def world(seed):
    """Each schedule's accuracies and costs, in small whole numbers so that there are ties."""
    random = np.random.default_rng(seed)
    accuracy, cost = random.integers(40, 50, (TASKS, TASKS)), random.integers(1, 6, (TASKS, TASKS))
    outcomes = {}
    for updates in SCHEDULES:
        places = [(max(s for s in (0, *updates) if s <= task), task) for task in range(TASKS)]
        outcomes[updates] = [[float(grid[place]) for place in places] for grid in (accuracy, cost)]
    return outcomes


def planned(outcomes, **target):
    runs = [made_up(*outcomes[one], updates=one) for one in SCHEDULES if len(one) < 2]
    return make_plan(in_no_folder(runs), PlanSettings(**target))


@given(st.integers(0, 10**6), st.integers(40, 47))
def test_the_cheapest_that_holds_an_accuracy(seed, floor):
    outcomes = world(seed)
    plan = planned(outcomes, min_accuracy=floor)
    holding = [(sum(cost), -sum(top1)) for top1, cost in outcomes.values() if min(top1) >= floor]
    if not holding:
        assert (plan.best, plan.best_rule) == (None, None)
        return
    assert (plan.best.cost, -sum(plan.best.accuracies)) == min(holding)
    for schedule in filter(None, (plan.best, plan.best_rule)):
        assert schedule.accuracies == outcomes[schedule.updates][0]


@given(st.integers(0, 10**6), st.integers(10, 24))
def test_the_best_within_a_budget_and_the_front(seed, budget):
    outcomes = world(seed)
    plan = planned(outcomes, budget_kwh=budget)
    within = [(min(top1), sum(top1)) for top1, cost in outcomes.values() if sum(cost) <= budget]
    best = plan.best and (min(plan.best.accuracies), sum(plan.best.accuracies))
    assert best == max(within, default=None)

    points = {(sum(cost), min(top1)) for top1, cost in outcomes.values()}
    unbeaten = [
        (cost, lowest)
        for cost, lowest in sorted(points)
        if sum(other[0] <= cost and other[1] >= lowest for other in points) == 1
    ]
    assert [(one.cost, min(one.accuracies)) for one in plan.front] == unbeaten
