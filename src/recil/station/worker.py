"""Does one job for the station. It reads the order as JSON, and writes the outcome as one line."""

import gc
import logging
import os
import sys
from collections.abc import Callable, Collection
from contextlib import suppress

# Imported before the order comes, although an update would import them itself.
import recil.classifier.pipeline
import recil.updates.learning  # noqa: F401
from recil import metric
from recil.config.commands import RollbackSettings, UpdateSettings
from recil.config.validation import validate
from recil.data.audit import FEWEST_TO_LEARN
from recil.errors import RecilError, explaining_missing_packages
from recil.logs import log, result_log
from recil.runs.results import TaskRecord
from recil.station.jobs import Order, Outcome
from recil.units import counted
from recil.updates.request import Station
from recil.updates.rollback import roll_back
from recil.updates.update import update_run

_REMEDIES = {
    "blank": "Check the camera and the light. Remove those photos, and take new ones.",
    "duplicate": "If it is the same part, move the photos to the name that it already has.",
    "not_learned": "Check that all its photos show the same part, and add more.",
}
_CHECK_THE_LABELS = "Check the photos that are not learned yet. Move or remove any that are wrong."
_LATER = "Photos that were taught later come back with the next update, unless you remove them."


def outcome_of(task: TaskRecord, known: Collection[str]) -> Outcome:
    """Describe a task to an operator, whose station has known those classes so far."""
    if not task.is_deployable:
        reasons = [f"{one.text[0].upper()}{one.text[1:]}." for one in task.findings]
        remedies = dict.fromkeys(
            _REMEDIES.get(one.code, _CHECK_THE_LABELS) for one in task.findings
        )
        return Outcome(
            state="held_back",
            headline="Not learned. The station goes on as before.",
            lines=[*reasons, *remedies],
            for_engineer=[*(one.cause for one in task.findings if one.cause), *task.flags],
        )
    changes, lines = task.changes, []
    new = [
        name
        for name in dict.fromkeys([*task.classes, *task.accuracy_by_class])
        if name not in known
    ]
    for name in dict.fromkeys([*new, *changes.added_photos]):
        if own := task.accuracy_by_class.get(name):
            right = round(own.accuracy * own.photos / 100)
            lines.append(f"{name}: right on {right:,} of {counted(own.photos, 'photo')} in a test.")
            if name in new and own.photos < FEWEST_TO_LEARN and task.is_cross_validated:
                lines.append(f"Give it at least {FEWEST_TO_LEARN} photos, from different sides.")
    lines += [f"{name} is no longer answered." for name in changes.retired]
    parts = counted(int(task.metrics[metric.DATA_CLASSES]), "part")
    headline = f"Learned {', '.join(new)}." if new else "Learned the changes."
    return Outcome(state="deployed", headline=f"{headline} The station knows {parts}.", lines=lines)


def do(order: Order, tell: Callable[[Outcome], None]) -> None:
    """Tell the outcome as soon as it is known. Only the first one counts."""
    if order.kind == "rollback":
        task = roll_back(order.folder, RollbackSettings(to=order.to)).results.deployed
        tell(Outcome(state="deployed", headline=f"Version {task} answers now.", lines=[_LATER]))
        return
    asked, station = validate(UpdateSettings, {"meter": order.meter}), Station(order.baseline)
    update = update_run(
        order.folder, asked, lambda task: tell(outcome_of(task, order.known)), station
    )
    results = update.run.results
    if update.is_held_back:
        tell(outcome_of(results.tasks[-1], order.known))
    if results.deployed != (last := results.tasks[-1].task):
        choose = f"Version {last} has learned these photos. Choose it under Status, or remove them."
        tell(Outcome(state="unchanged", headline="There was nothing new to learn.", lines=[choose]))
    two = "A new part needs at least two different photos."
    tell(Outcome(state="unchanged", headline="There was nothing new to learn.", lines=[two]))


def main() -> None:
    gc.set_threshold(100_000)
    logging.basicConfig(format="%(message)s")
    result_log.setLevel(logging.INFO)
    if not (text := sys.stdin.read()):
        return
    pipe = os.fdopen(os.dup(1), "w", encoding="utf-8")
    os.dup2(2, 1)  # libraries may print

    def tell(outcome: Outcome) -> None:
        with suppress(OSError, ValueError), pipe:  # the station has gone, or has been told
            pipe.write(f"{outcome.model_dump_json()}\n")

    try:
        with explaining_missing_packages():
            do(Order.model_validate_json(text), tell)
    except RecilError as error:
        log.warning(str(error))
        headline = "That did not work. Your photos are kept. Try again, or call your engineer."
        tell(Outcome(state="failed", headline=headline, for_engineer=[error.cause, error.remedy]))


if __name__ == "__main__":
    main()
