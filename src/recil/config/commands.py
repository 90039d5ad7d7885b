"""The settings of `recil calibrate`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from recil.config.declared import SettingsModel
from recil.config.schedules import JointUpdates
from recil.config.settings import (
    LabelSettings,
    PhotoSettings,
    PredictorSettings,
    ResumeSettings,
    RuntimeSettings,
    StoredRunSettings,
)
from recil.config.values import (
    AbsolutePath,
    DeletedPhotos,
    DeployPrecision,
    Device,
    Effort,
    ErrorPercent,
    Fit,
    KeptModels,
    MaxError,
    MeterName,
    Name,
    RefusedPercent,
    SplitUnit,
    any_case,
)


class CalibrateSettings(SettingsModel):
    meter: MeterName | None = Field(None, description="the URL of a plug that powers this machine")
    seconds: float = Field(60, ge=2, le=3600, description="how long to measure at each load")
    idle_watts: float | None = Field(
        None, gt=0, title="Without a plug", description="this machine's power at no load"
    )
    full_watts: float | None = Field(None, gt=0, description="its power with all cores busy")
    forget: bool = Field(False, description="go back to the uncalibrated estimate")


class EvaluateSettings(LabelSettings, RuntimeSettings):
    min_score: float = Field(
        0, ge=0, le=1, title="Scoring", description="count a top score below this as refused"
    )
    skip_unreadable: bool = Field(False, description="skip photos that cannot be decoded")
    max_error: ErrorPercent | None = Field(
        None,
        title="Answers that go to a person",
        description="try the threshold that lets this percentage of automatic answers be wrong",
    )
    refuse_known: RefusedPercent | None = Field(
        None,
        description="try the threshold that refuses this percentage of these photos' known parts",
    )
    refit: bool = Field(
        False,
        description="write the thresholds into the model; by default for the run's percentages",
    )
    out: AbsolutePath | None = Field(
        None,
        title="Output",
        description="the folder for the page and the tables; by default a new one under "
        "RECIL_HOME/reports",
    )


class ExplainSettings(StoredRunSettings):
    count: int = Field(
        12,
        ge=1,
        le=100,
        title="Output",
        description="how many misclassified photos to draw, and how many misfiled",
    )
    out: AbsolutePath | None = Field(
        None, description="the output folder; by default a new one under RECIL_HOME/reports"
    )


DINO = "hf:facebook/dinov2-small"


class InspectSettings(PhotoSettings):
    image_size: int = Field(
        224, ge=32, le=2048, title="From a photo to a square", description="its side, in pixels"
    )
    fit: Fit = Field("pad", description=PhotoSettings.model_fields["fit"].description)
    metadata: AbsolutePath | None = Field(
        None,
        title="Data",
        description="a CSV file with each class's superclass, weight or length, to plot",
    )
    decimal: Annotated[Literal["point", "comma"], any_case] | None = Field(
        None, description="the decimal mark in the metadata file, if its numbers are ambiguous"
    )
    split: SplitUnit = Field(
        "session", description="how to split data that has no split of its own, as in `recil run`"
    )
    backbone: Name = Field(
        DINO,
        title="The map of the classes",
        description="the network whose features place the classes on the map; none for no map",
    )
    photos_per_class: int = Field(10, ge=1, description="how many photos of a class the map uses")
    device: Device = Field("auto", description="auto, cpu, cuda or cuda:N")
    out: AbsolutePath | None = Field(
        None,
        title="Output",
        description="FILE.html or a folder; by default a new folder under RECIL_HOME/reports",
    )


class PredictSettings(PredictorSettings):
    together: bool = Field(False, description="the photos show one part, and get one answer")
    review: AbsolutePath | None = Field(
        None, description="copy the refused and the doubtful photos to this folder, in groups"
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


class RollbackSettings(SettingsModel):
    to: int | None = Field(
        None, ge=0, description="the task whose model to deploy; else the one before the deployed"
    )
