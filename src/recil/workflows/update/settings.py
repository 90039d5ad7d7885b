"""The options of `recil update`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

from pydantic import BeforeValidator, Field

from recil.config.declared import Declared
from recil.config.joint_updates import JointUpdates
from recil.config.settings import ResumeSettings
from recil.config.values import (
    DeletedPhotos,
    DeployPrecision,
    Effort,
    KeptModels,
    MaxError,
    RefusedPercent,
)


def _now_or_rule(value: object) -> str:
    text = str(value).strip().lower()
    try:
        return text if text == "now" else str(JointUpdates.parse(text))
    except ValueError:
        raise ValueError("Give now, none, or a rule such as every:6 or below:70.") from None


def _listed(value: object) -> object:
    """Accept one name, several, or a mapping of old names to new ones."""
    return (
        list(value.items())
        if isinstance(value, Mapping)
        else [value]
        if isinstance(value, str)
        else value
    )


_Names = Annotated[list[str], BeforeValidator(_listed)]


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
    skip_unreadable: bool | None = Field(
        None, description="go on without photos that cannot be decoded; else as the run did"
    )
    deleted: DeletedPhotos | None = Field(
        None, description="whether deleted photos are unlearned, from now on; forget at first"
    )
    undo: bool = Field(False, description="take the last task back; may be done repeatedly")
    dry_run: bool = Field(False, description="only say what would happen, and what it would cost")
    retire: _Names = Field(
        [], title="Classes", description="stop answering this class; may be repeated"
    )
    restore: _Names = Field([], description="answer this retired class again; may be repeated")
    rename: Annotated[list[str | tuple[str, str]], BeforeValidator(_listed)] = Field(
        [], description="give a class another name, as OLD=NEW; may be repeated"
    )
    gate: bool = Field(
        True,
        title="The gate",
        description="hold back a model that is plainly worse than the deployed one, or whose new "
        "class is not learned, is blank or duplicates another",
    )
    min_accuracy: float | None = Field(
        None,
        ge=1,
        le=100,
        description="the top-1 accuracy, in percent, that a new model must have; it must not have "
        "plainly missed a new class or lost an old one either",
    )
    min_class_accuracy: float | None = Field(
        None, ge=0, le=100, description="the accuracy that no class may be plainly below"
    )
    deploy_precision: DeployPrecision | None = Field(
        None, title="The deployed model", description="the precision of model.onnx from now on"
    )
    effort: Effort | None = Field(
        None, description="choose the recipe of a `learn` run again, with this effort"
    )
    keep_models: KeptModels | None = Field(
        None, description="how many tasks' models to keep from now on, in the folder and in MLflow"
    )
    max_error: MaxError | None = Field(
        None,
        title="Answers that go to a person",
        description="the percentage of automatic answers that may be wrong from now on, or none",
    )
    unknown: bool | None = Field(None, description="whether to answer `unknown` from now on")
    refuse_known: RefusedPercent | None = Field(
        None, description="the percentage of known parts that may be called unknown"
    )
    threshold_photos: str | Path | None = Field(
        None, description="labelled photos to fit those thresholds on from now on, or none"
    )

    @property
    def has_floor(self) -> bool:
        return bool(self.min_accuracy or self.min_class_accuracy)


class RollbackSettings(Declared):
    to: int | None = Field(
        None, ge=0, description="the task whose model to deploy; else the one before the deployed"
    )
