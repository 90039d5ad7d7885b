"""The result of an update."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from recil.runs.folder import Run
from recil.runs.results import ClassChanges

if TYPE_CHECKING:
    from recil.experiment.forecast.forecast import Forecast


@dataclass(frozen=True)
class Update:
    """The result of an update: what it did or, after a dry run, what it would do."""

    run: Run
    classes: Sequence[str] = ()
    is_joint: bool = False
    is_held_back: bool = False  # the last model failed a gate, or could not be exported
    forecast: "Forecast | None" = None
    changes: ClassChanges = field(default_factory=ClassChanges)  # to the classes that it had
    has_task: bool = False  # whether it added a task to the run
