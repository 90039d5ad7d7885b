"""The options of the commands that start no new run, one class for each.

A field's `description` is its `--help` text, and its `title` starts a group of options there. The
commands that compare runs have their options in `comparison.py`.
"""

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
    """The options of `recil calibrate`."""

    meter: MeterName | None = Field(
        default=None,
        description="the URL of a plug that powers this machine",
    )
    seconds: float = Field(
        default=60,
        ge=2,
        le=3600,
        description="how long to measure at each load",
    )
    idle_watts: float | None = Field(
        default=None,
        gt=0,
        title="Without a plug",
        description="this machine's power at no load",
    )
    full_watts: float | None = Field(
        default=None,
        gt=0,
        description="its power with all cores busy",
    )
    forget: bool = Field(default=False, description="go back to the uncalibrated estimate")


class EvaluateSettings(LabelSettings, RuntimeSettings):
    """The options of `recil evaluate`."""

    min_score: float = Field(
        default=0,
        ge=0,
        le=1,
        title="Scoring",
        description="count a top score below this as refused",
    )
    skip_unreadable: bool = Field(default=False, description="skip photos that cannot be decoded")
    max_error: ErrorPercent | None = Field(
        default=None,
        title="Answers that go to a person",
        description="try the threshold that lets this percentage of automatic answers be wrong",
    )
    refuse_known: RefusedPercent | None = Field(
        default=None,
        description="try the threshold that refuses this percentage of these photos' known parts",
    )
    refit: bool = Field(
        default=False,
        description="write the thresholds into the model; by default for the run's percentages",
    )
    out: AbsolutePath | None = Field(
        default=None,
        title="Output",
        description="the folder for the page and the tables; by default a new one under "
        "RECIL_HOME/reports",
    )


class ExplainSettings(StoredRunSettings):
    """The options of `recil explain`."""

    count: int = Field(
        default=12,
        ge=1,
        le=100,
        title="Output",
        description="how many misclassified photos to draw, and how many misfiled",
    )
    out: AbsolutePath | None = Field(
        default=None,
        description="the output folder; by default a new one under RECIL_HOME/reports",
    )


class InspectSettings(PhotoSettings):
    """The options of `recil inspect`."""

    image_size: int = Field(
        default=192,
        ge=32,
        le=2048,
        title="From a photo to a square",
        description="its side, in pixels",
    )
    fit: Fit = Field(default="pad", description=PhotoSettings.model_fields["fit"].description)
    metadata: AbsolutePath | None = Field(
        default=None,
        title="Data",
        description="a CSV file with each class's superclass, weight or length, to plot",
    )
    decimal: Annotated[Literal["point", "comma"], any_case] | None = Field(
        default=None,
        description="the decimal mark in the metadata file, if its numbers are ambiguous",
    )
    split: SplitUnit = Field(
        default="session",
        description="how to split data that has no split of its own, as in `recil run`",
    )
    backbone: Name = Field(
        default="hf:facebook/dinov2-small",
        title="The map of the classes",
        description="the network whose features place the classes on the map; none for no map",
    )
    photos_per_class: int = Field(
        default=10,
        ge=1,
        description="how many photos of a class the map uses",
    )
    device: Device = Field(default="auto", description="auto, cpu, cuda or cuda:N")
    out: AbsolutePath | None = Field(
        default=None,
        title="Output",
        description="FILE.html or a folder; by default a new folder under RECIL_HOME/reports",
    )


class PredictSettings(PredictorSettings):
    """The options of `recil predict`."""

    together: bool = Field(
        default=False,
        description="the photos show one part, and get one answer",
    )
    review: AbsolutePath | None = Field(
        default=None,
        description="copy the refused and the doubtful photos to this folder, in groups",
    )


def _parse_joint_update(value: object) -> str:
    text = str(value).strip().lower()
    if text == "now":
        return text
    try:
        return str(JointUpdates.parse(text))
    except ValueError:
        raise ValueError("Give now, none, or a rule such as every:6 or below:70.") from None


def _to_list(value: object) -> object:
    """Accept one name, several, or a mapping of old names to new ones."""
    if isinstance(value, Mapping):
        return list(value.items())
    if isinstance(value, str):
        return [value]
    return value


_NowOrRule = Annotated[str, BeforeValidator(_parse_joint_update)]
_ClassNames = Annotated[list[str], BeforeValidator(_to_list)]
_Renamings = Annotated[list[str | tuple[str, str]], BeforeValidator(_to_list)]


class UpdateSettings(ResumeSettings):
    """The options of `recil update`. None keeps the run's own setting."""

    settle_seconds: float = Field(
        default=60,
        ge=0,
        title="The update",
        description="skip a class if one of its files changed within this many seconds",
    )
    joint_update: _NowOrRule | None = Field(
        default=None,
        description="now, none, every:6 or below:70, for this update; else the run's rule",
    )
    skip_unreadable: bool | None = Field(
        default=None,
        description="go on without photos that cannot be decoded; else as the run did",
    )
    deleted: DeletedPhotos | None = Field(
        default=None,
        description="whether deleted photos are unlearned, from now on; forget at first",
    )
    undo: bool = Field(default=False, description="take the last task back; may be done repeatedly")
    dry_run: bool = Field(
        default=False,
        description="only say what would happen, and what it would cost",
    )
    retire: _ClassNames = Field(
        default=[],
        title="Classes",
        description="stop answering this class; may be repeated",
    )
    restore: _ClassNames = Field(
        default=[],
        description="answer this retired class again; may be repeated",
    )
    rename: _Renamings = Field(
        default=[],
        description="give a class another name, as OLD=NEW; may be repeated",
    )
    gate: bool = Field(
        default=True,
        title="The gate",
        description="hold back a model that is clearly worse than the deployed one, or whose new "
        "class is not learned, is blank or duplicates another",
    )
    min_accuracy: float | None = Field(
        default=None,
        ge=1,
        le=100,
        description="the top-1 accuracy, in percent, that a new model must have; it must not have "
        "clearly missed a new class or lost an old one either",
    )
    min_class_accuracy: float | None = Field(
        default=None,
        ge=0,
        le=100,
        description="the accuracy that no class may be clearly below",
    )
    deploy_precision: DeployPrecision | None = Field(
        default=None,
        title="The deployed model",
        description="the precision of model.onnx from now on",
    )
    effort: Effort | None = Field(
        default=None,
        description="learn all photos of a `learn` run again, with this effort",
    )
    keep_models: KeptModels | None = Field(
        default=None,
        description="how many tasks' models to keep from now on, in the folder and in MLflow",
    )
    max_error: MaxError | None = Field(
        default=None,
        title="Answers that go to a person",
        description="the percentage of automatic answers that may be wrong from now on, or none",
    )
    unknown: bool | None = Field(
        default=None,
        description="whether to answer `unknown` from now on",
    )
    refuse_known: RefusedPercent | None = Field(
        default=None,
        description="the percentage of known parts that may be called unknown",
    )
    threshold_photos: str | Path | None = Field(
        default=None,
        description="labelled photos to fit those thresholds on from now on, or none",
    )

    @property
    def has_min_accuracy(self) -> bool:
        """Whether a new model must reach a minimum accuracy, overall or in each class."""
        return bool(self.min_accuracy or self.min_class_accuracy)


class RollbackSettings(SettingsModel):
    """The options of `recil rollback`."""

    to: int | None = Field(
        default=None,
        ge=0,
        description="the task whose model to deploy; else the one before the deployed",
    )
