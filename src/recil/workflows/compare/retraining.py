"""Says in words when a setting retrains on all photos."""

from collections.abc import Sequence

import numpy as np

from recil.config.joint_updates import JointUpdates
from recil.config.presets import ORDER_FREE_METHODS
from recil.support.units import counted
from recil.workflows.compare.groups import RunGroup

ORDER_FREE = "Learning class by class gives this method the same model as retraining would."
HOW_TO_TRY = "To try it, add a run with --joint-update every:N."


def is_order_free(group: RunGroup) -> bool:
    is_tuned = group.settings.get("method_settings.tune") == "true"
    return group.settings["method"] in ORDER_FREE_METHODS and not is_tuned


def rule_in_words(rule: JointUpdates) -> str:
    if rule.below_percent:
        return f"retrained whenever accuracy has fallen below {rule.below_percent:g}%"
    if rule.every:
        return f"retrained every {counted(rule.every, 'task').removeprefix('1 ')}"
    if not rule.tasks:
        return "never retrained"
    return f"retrained at {'tasks' if len(rule.tasks) > 1 else 'task'} {ranges(rule.tasks)}"


def ranges(tasks: Sequence[int]) -> str:
    """Return task numbers as text, with runs of three or more shortened: "1, 4–7"."""
    stretches = np.split(np.array(tasks), np.flatnonzero(np.diff(tasks) > 1) + 1)
    parts = [
        f"{one[0]}–{one[-1]}" if len(one) > 2 else ", ".join(map(str, one)) for one in stretches
    ]
    return ", ".join(parts) or "none"


def retraining_of(group: RunGroup, among: Sequence[RunGroup]) -> tuple[str, list[str]]:
    """Return a group's retraining in a few words, and what the groups `among` show about it."""
    to_plan = "`recil plan RUNS --min-accuracy A` finds the cheapest schedule for a target."
    if is_order_free(group):
        return "None needed", [ORDER_FREE]
    later = [task.kind for run in group.runs for task in run.tasks[1:]]
    if not later:
        return "Not tried", ["The runs have one task. Give --increments to learn in several."]
    if "incremental" not in later:
        return "Retrained every task", [to_plan]
    same_method = [one for one in among if one.settings["method"] == group.settings["method"]]
    runs = [run for one in same_method for run in one.runs]
    if not any(task.kind == "joint" for run in runs for task in run.tasks[1:]):
        return "Not tried", [f"No run of this method retrained on all photos. {HOW_TO_TRY}"]
    words = rule_in_words(JointUpdates.parse(group.settings["joint_update"]))
    return words.capitalize(), ["That is the best of the schedules that were run.", to_plan]
