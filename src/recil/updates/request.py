"""What an update is asked to do, and what it returns."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from recil.config.commands import UpdateSettings
from recil.config.settings import ClassifierSettings, ExperimentSettings
from recil.runs.folder import Run
from recil.runs.results import ClassChanges

if TYPE_CHECKING:
    from recil.energy.baseline import Baseline
    from recil.runs.forecast import Forecast


@dataclass(frozen=True)
class Station:
    """An operator is waiting, so the update skips the idle baseline and tells MLflow last."""

    baseline: "Baseline | None" = None  # the idle power that the station has measured


class UpdateRequest(NamedTuple):
    asked: UpdateSettings  # the options of this update
    settings: ExperimentSettings | ClassifierSettings  # the run's, with those options applied
    stored_settings: dict[str, Any]  # as `results.json` is to have them after the task
    baseline: "Baseline | None"  # the idle power, if the caller has measured it


@dataclass(frozen=True)
class Update:
    """The result of an update: what it did or, after a dry run, what it would do."""

    run: Run
    classes: Sequence[str] = ()
    is_joint: bool = False
    forecast: "Forecast | None" = None
    changes: ClassChanges = field(default_factory=ClassChanges)  # to the classes that it had
    has_task: bool = False  # whether it added a task to the run

    @property
    def is_held_back(self) -> bool:
        """Whether the last model has failed the gate, or could not be exported."""
        return not self.run.results.tasks[-1].is_deployable
