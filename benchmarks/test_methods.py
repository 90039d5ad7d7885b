"""Each method's task under both engines."""

import pytest

from benchmarks.learner import DEFAULT_FAST, ENGINES, TIMED_METHODS, Learner

# With the stem of its original, POD-AANet would take four times as long.
SETTING_CHANGES = {"pod-aanet": {"small_stem": False}}


def methods_and_engines():
    """PODNet runs under every engine, and the other methods under two."""
    cases = [("podnet", engine) for engine in ENGINES]
    for name in TIMED_METHODS:
        if name != "podnet":
            cases += [(name, "reference"), (name, DEFAULT_FAST)]
    return cases


@pytest.mark.parametrize(("name", "engine"), methods_and_engines())
def test_a_task(name, engine, image_set, rate):
    learner = Learner(name, engine, **SETTING_CHANGES.get(name, {}))
    rate(f"{name}, {engine}", lambda: learner.learn(image_set))


@pytest.mark.parametrize("engine", ENGINES)
def test_der_with_10_frozen_branches(engine, image_set, rate):
    learner = Learner("der", engine, earlier_tasks=10)
    rate(f"der with 10 frozen branches, {engine}", lambda: learner.learn(image_set))
