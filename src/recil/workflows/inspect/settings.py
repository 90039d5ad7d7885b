"""The settings of the weekly routine: `inspect`, `update`, `predict` and `explain`."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from recil.config.joint_updates import JointUpdates
from recil.config.settings import (
    AbsolutePath,
    ContextMap,
    Declared,
    Device,
    Name,
    ResumeSettings,
    StoredRunSettings,
    any_case,
)

DINO = "hf:facebook/dinov2-small"


def _now_or_rule(value: object) -> str:
    text = str(value).strip().lower()
    try:
        return text if text == "now" else str(JointUpdates.parse(text))
    except ValueError:
        raise ValueError("Give now, none, or a rule such as every:6 or below:70.") from None


class InspectSettings(Declared):
    metadata: AbsolutePath | None = Field(
        None, description="a CSV file with a row for each class: superclass, weight, length"
    )
    decimal: Annotated[Literal["point", "comma"], any_case] | None = Field(
        None, description="that file's decimal mark, where its numbers leave that open"
    )
    context_map: ContextMap = Field({}, description="as for `recil run`")
    split: Annotated[Literal["photo", "group"], any_case] = Field(
        "group", description="as for `recil run`, where the data brings no split"
    )
    backbone: Name = Field(DINO, description="whose features place the classes; none for no map")
    image_size: int = Field(224, ge=32, le=2048, description="side of the square, in pixels")
    photos_per_class: int = Field(10, ge=1, description="how many of them go through the backbone")
    device: Device = Field("auto", description="auto, cpu, cuda or cuda:N")
    out: AbsolutePath | None = Field(
        None, description="FILE.html, or a folder; a new one under RECIL_HOME/reports unless given"
    )


class UpdateSettings(ResumeSettings):
    settle_seconds: float = Field(
        60, ge=0, description="how long a class's files must have been left alone to be learned"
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


class PredictSettings(Declared):
    top: int = Field(3, ge=1, description="how many classes to give for each photo")
    min_score: float = Field(0, ge=0, le=1, description="below this score, the answer is unsure")


class ExplainSettings(StoredRunSettings):
    count: int = Field(12, ge=1, le=100, description="how many misclassified photos to draw")
    out: AbsolutePath | None = Field(
        None, description="a folder; a new one under RECIL_HOME/reports unless given"
    )
