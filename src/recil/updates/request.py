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
class StationOptions:
    """An operator is waiting, so the update skips the idle baseline and tells MLflow last."""

    baseline: "Baseline | None" = None  # the idle power that the station has measured


class UpdateRequest(NamedTuple):
    asked: UpdateSettings  # the options of this update
    settings: ExperimentSettings | ClassifierSettings  # the run's, with those options applied
    stored_settings: dict[str, Any]  # as `results.json` is to have them after the task
    baseline: "Baseline | None"  # the idle power, if the caller has measured it


@dataclass(frozen=True)
class Update:
    """The result of an update: what it did or, after a dry run, what it would do.

    Attributes:
        run: The run as it is afterwards.
        classes: The new classes.
        is_joint: Whether the task learns all photos again.
        forecast: After a dry run, the forecast of a task that is joint or has new classes.
        changes: What changes about the classes that the run had already.
        has_task: Whether a task was added to the run.
    """

    run: Run
    classes: Sequence[str] = ()
    is_joint: bool = False
    forecast: "Forecast | None" = None
    changes: ClassChanges = field(default_factory=ClassChanges)
    has_task: bool = False

    @property
    def is_held_back(self) -> bool:
        """Whether the last model has failed the gate, or could not be exported."""
        return not self.run.results.tasks[-1].is_deployable
