"""Each method's task under both engines."""

import pytest

from benchmarks.learner import DEFAULT_FAST, ENGINES, Learner
from recil.config.presets import BUILT_IN_METHODS

# With the stem of its original, POD-AANet would take four times as long.
CHANGES = {"pod-aanet": {"small_stem": False}}
CASES = [("podnet", engine) for engine in ENGINES] + [
    (name, engine)
    for name in BUILT_IN_METHODS
    if name != "podnet"
    for engine in ("reference", DEFAULT_FAST)
]


@pytest.mark.parametrize(("name", "engine"), CASES)
def test_a_task(name, engine, image_set, rate):
    learner = Learner(name, engine, **CHANGES.get(name, {}))
    rate(f"{name}, {engine}", lambda: learner.learn(image_set))


@pytest.mark.parametrize("engine", ENGINES)
def test_der_with_10_frozen_branches(engine, image_set, rate):
    learner = Learner("der", engine, earlier_tasks=10)
    rate(f"der with 10 frozen branches, {engine}", lambda: learner.learn(image_set))
