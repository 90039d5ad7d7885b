"""The options of `recil update`."""

from typing import Annotated

from pydantic import BeforeValidator, Field

from recil.config.joint_updates import JointUpdates
from recil.config.settings import ResumeSettings


def _now_or_rule(value: object) -> str:
    text = str(value).strip().lower()
    try:
        return text if text == "now" else str(JointUpdates.parse(text))
    except ValueError:
        raise ValueError("Give now, none, or a rule such as every:6 or below:70.") from None


class UpdateSettings(ResumeSettings):
    settle_seconds: float = Field(
        60,
        ge=0,
        title="The update",
        description="skip a class if one of its files changed within this many seconds",
    )
    joint_update: Annotated[str, BeforeValidator(_now_or_rule)] | None = Field(
        None, description="now, none, every:6 or below:70, for this update; else the run's rule"
    )
    min_accuracy: float | None = Field(
        None, ge=1, le=100, description="the top-1 accuracy, in percent, that a new model must have"
    )
    skip_unreadable: bool | None = Field(
        None, description="go on without photos that cannot be decoded; else as the run did"
    )
    undo: bool = Field(False, description="take the last task back")
    dry_run: bool = Field(False, description="only say what would happen, and what it would cost")
