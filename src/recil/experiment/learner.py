"""What the task loop asks of a learner, and which of the two learners a run has."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from recil.config.settings import Settings
from recil.data.survey import Survey
from recil.experiment.candidate import Candidate
from recil.experiment.forecast.forecast import Stopwatch, TaskForecast
from recil.experiment.inputs import Inputs
from recil.experiment.metering import Metering
from recil.runs.folder import Run
from recil.runs.results import Misfile, PhaseRecord, TaskRecord
from recil.support.host import Gpu
from recil.support.progress import Progress

# Returns the context in which the work is done that counts as training.
Metered = Callable[[], AbstractContextManager[object]]


@dataclass(frozen=True)
class TaskOutcome:
    """What a learner has made of one task."""

    candidate: Candidate
    metrics: Mapping[str, float]  # those that only the learner knows
    save_checkpoint: Callable[[Path], None]
    phases: list[PhaseRecord] = field(default_factory=list)
    keeps_all_old_data: bool = False
    recipe: Mapping[str, Any] = field(default_factory=dict)
    # What the deployed model answers, by digest, for photos that both have been trained on.
    deployed_answers: Mapping[str | None, str] = field(default_factory=dict)
    misfiled: list[Misfile] | None = None
    # Each class's accuracy if a photo alone is left out, and not its series or session.
    accuracy_left_out: Mapping[str, float] = field(default_factory=dict)
    amend: Callable[[TaskRecord], None] = lambda record: None  # once the window has been measured


class Learner(ABC):
    """Learns the tasks of `inputs`, one after another, from where its run has stopped."""

    inputs: Inputs
    computing: str  # what it computes with, as text for a message

    @staticmethod
    def gpu_for(settings: Settings) -> Gpu | None:
        return None

    @staticmethod
    def always_joint(settings: Settings) -> bool:
        return False

    @staticmethod
    def fits_head(settings: Settings) -> bool:
        """Return whether the head has a closed form, fitted to one precision's features."""
        return True

    @staticmethod
    def keeps_features(run: Run, settings: Settings) -> bool:
        """Return whether even a joint task can use stored features, and so needs no old photo."""
        return False

    @staticmethod
    def stored_rows(run: Run, survey: Survey, inputs: Inputs) -> dict[str, int]:
        """Make sure of the pixels that an update needs, and return the rows of any that it kept."""
        return {}

    @classmethod
    @abstractmethod
    def for_new_run(cls, settings: Settings) -> Self:
        """Check the settings and the photos, and load the backbone."""

    @classmethod
    @abstractmethod
    def for_stored_run(cls, run: Run, inputs: Inputs) -> Self: ...

    @abstractmethod
    def environment(self) -> dict[str, Any]:
        """Return the facts about its libraries and its device that may affect the results."""

    @abstractmethod
    def backbone_licence(self) -> str | None:
        """Return the licence tag of a new run's pretrained weights."""

    @abstractmethod
    def store_backbone(self, run: Run) -> None:
        """Write the initial weights into a new run's folder."""

    @abstractmethod
    def learn(
        self, run: Run, number: int, is_joint: bool, metered: Metered, progress: Progress
    ) -> TaskOutcome: ...

    @abstractmethod
    def forecast(self, first: int, stopwatch: Stopwatch) -> list[TaskForecast]:
        """Time a few real steps, and forecast the tasks from number `first` on."""

    def share_first_task(self, folder: Path, run: Run, metering: Metering) -> None:  # noqa: B027
        """Take the training of task 0 from `folder` if it is there, and else leave it there."""

    def rehearse(self) -> None:  # noqa: B027
        """Take a few steps before the first task, so that a fault shows at once."""

    def finish(self) -> None:  # noqa: B027
        """Store what the run's next job would compute again, and free the rest."""


def learner_type(settings: Settings) -> type[Learner]:
    if settings.is_closed_form:
        from recil.experiment.closed_form import ClosedFormLearner

        return ClosedFormLearner
    from recil.experiment.method_learner import MethodLearner  # it loads torch

    return MethodLearner
