"""Every setting of a run, declared once. Options, YAML keys and MLflow parameters follow from it.

`Settings` has what every run needs. `ExperimentSettings` and `ClassifierSettings` add to it for the
two kinds of run, and `RunRequest` accepts the options of both.

The defaults here are the paper's, and a profile replaces some of them. A field's `description` is
its `--help` text, and its `title` starts a group of options there. Marks such as `BOOKKEEPING` are
explained in `declared.py`. Stored sweeps hash the settings, so keep their names and order. After a
change, run `make options` to regenerate the types of the Python API.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, TypeAdapter

from recil.config.carbon import CarbonSettings
from recil.config.declared import (
    BOOKKEEPING,
    CHANGEABLE,
    MODEL,
    SHUFFLES,
    TASKS,
    PathOr,
    SettingsModel,
)
from recil.config.presets import (
    BENCHMARKS,
    BUILT_IN_METHODS,
    CLOSED_FORM_METHOD,
    ORDER_FREE_METHODS,
)
from recil.config.validation import validate
from recil.config.values import (
    Augment,
    BitDepth,
    ContextMap,
    DeletedPhotos,
    DeployPrecision,
    Device,
    Effort,
    Experiment,
    Fit,
    IncrementsText,
    JointUpdatesText,
    KeptModels,
    MaxError,
    MeterName,
    Name,
    Pairs,
    Pooling,
    RefusedPercent,
    Region,
    SplitUnit,
    Text,
    ZipEncoding,
    any_case,
)

# An experiment trains a method in torch. A classifier is a closed-form function of its photos.
# A tracked run is trained by the user's own code, and recil only records it.
Kind = Literal["experiment", "classifier", "tracked"]

# The changes to a photo that the classifier can learn to ignore.
DISTURBANCES = ("light", "frame", "angle")

_PATH_OR_NONE = PathOr(("none",))


class LabelSettings(SettingsModel):
    """The settings that say how files and their labels are found."""

    labels: Annotated[Text, PathOr(("auto", "none")), BOOKKEEPING, CHANGEABLE] = Field(
        default="auto",
        min_length=1,
        title="Labels",
        description="a table, or a Label Studio or CVAT export; auto finds one in the data, and "
        "none reads the folders alone",
    )
    class_column: Annotated[Text | None, BOOKKEEPING, CHANGEABLE] = Field(
        default=None,
        description="the column, question or attribute of that file that has the classes",
    )
    zip_encoding: Annotated[ZipEncoding, BOOKKEEPING] = Field(
        default="auto",
        description="of the names in a zip that does not state it, such as cp850 or cp932",
    )


class PhotoSettings(LabelSettings):
    """The settings that say what a data set's photos show, and how they become squares."""

    data_root: Annotated[Text | None, PathOr(), BOOKKEEPING, CHANGEABLE] = Field(
        default=None,
        min_length=1,
        description="the folder in which you have a benchmark's files, to spare its download",
    )
    class_depth: Annotated[int | None, TASKS] = Field(
        default=None,
        ge=1,
        description="which level of folders names the classes; train/ and val/ do not count",
    )
    context_map: Annotated[ContextMap, TASKS] = Field(
        default={},
        description="each context's folder or file names, such as lab=cam1_*,line=cam2_*",
    )
    image_size: int = Field(
        default=224,
        ge=16,
        le=2048,
        title="From a photo to a square",
        description="its side, in pixels",
    )
    fit: Fit = Field(
        default="squeeze",
        description="squeeze distorts a photo, pad adds grey bars, and crop cuts it",
    )
    region: Region | None = Field(
        default=None,
        description="use only LEFT,TOP,RIGHT,BOTTOM, as shares of the sides: 0.5,0,1,0.5",
    )
    bit_depth: BitDepth = Field(
        default="auto",
        description="the camera's, for 16-bit files; auto is the least that holds them all",
    )


class MeterSettings(SettingsModel):
    """The settings that say where a job computes, and what measures its power."""

    device: Annotated[Device, BOOKKEEPING, CHANGEABLE] = Field(
        default="auto",
        title="Device and meter",
        description="auto (the best one present), cpu, cuda or cuda:N",
    )
    meter: Annotated[MeterName, BOOKKEEPING, CHANGEABLE] = Field(
        default="auto",
        description="how to measure power: a Shelly's URL, tasmota+URL, homeassistant+URL/ENTITY, "
        "redfish+URL, nvml, rapl, estimate, none, or auto (RECIL_METER if set, else NVML and RAPL, "
        "else estimate)",
    )


class JobSettings(MeterSettings, CarbonSettings):
    """The settings that say how a job is metered."""

    baseline_seconds: Annotated[float, BOOKKEEPING] = Field(
        default=1800,
        ge=1,
        description="how long to measure idle power",
    )
    baseline_watts: Annotated[float | None, BOOKKEEPING] = Field(
        default=None,
        ge=0,
        description="idle power, to skip measuring it",
    )


class Settings(PhotoSettings, JobSettings):
    """The settings that every kind of run has."""

    experiment: Annotated[Experiment, any_case]
    data: Annotated[Text, PathOr(("demo", "invar100", *BENCHMARKS)), TASKS, CHANGEABLE] = Field(
        default="demo",
        min_length=1,
        title="Data and method",
        description="a folder or zip with a folder per class, demo, invar100, "
        f"{', '.join(BENCHMARKS)}; or set RECIL_DATA",
    )
    test: Annotated[Text | None, _PATH_OR_NONE, BOOKKEEPING, CHANGEABLE] = Field(
        default=None,
        min_length=1,
        description="labelled photos to score each task on, and to fit nothing to",
    )
    method: Annotated[Name, CHANGEABLE] = Field(
        default="podnet",
        description=f"{', '.join(BUILT_IN_METHODS)}, or your own as FILE.py:Class",
    )
    method_settings: Pairs = Field(
        default={},
        description="the method's own settings, such as spatial_weight=3,main.epochs=90",
    )
    profile: Annotated[Literal["quick", "practical", "paper"], any_case] = Field(
        description="the defaults: quick (a tiny network, to try commands; for demo), practical "
        "(for your photos) or paper (for invar100 and the benchmarks)"
    )

    increments: Annotated[IncrementsText | None, TASKS] = Field(
        default=None,
        title="Tasks",
        description="new classes per task in `custom`: 10,5,5, or 40,3... to use all classes, "
        "or b0inc10, b50inc10 and so on",
    )
    scenario: Annotated[Literal["class", "domain"], any_case, TASKS] = Field(
        default="class",
        description="what a task of `custom` adds: classes, or one context of the same classes",
    )
    truncate: Annotated[bool, BOOKKEEPING] = Field(
        default=False,
        description="cut the tasks short if there are too few classes",
    )
    sequence: Annotated[Literal["1", "2", "2-printed"], any_case] | None = Field(
        default=None,
        description="which of exp2's task sequences to run; 1 unless given",
    )
    joint_update: JointUpdatesText = Field(
        default="none",
        description="when to retrain on all data: none, task numbers (13,20), every:6 (tasks) "
        "or below:70 (accuracy in percent)",
    )

    context: Annotated[str | None, TASKS] = Field(
        default=None,
        title="Photos and their order",
        description="use only photos taken in this context",
    )
    train_context: Annotated[str | None, TASKS] = Field(
        default=None,
        description="train on this context, validate on all",
    )
    validation: Annotated[Literal["split", "cross"], any_case] = Field(
        default="split",
        description="if the data has no split: split holds a fifth out; cross learns every photo "
        "and cross-validates, or holds a tenth out if the method is not layer-lda",
    )
    split: Annotated[SplitUnit, TASKS] = Field(
        default="photo",
        description="what to hold out for validation if the data has no split: single photos, "
        "each group of near-duplicates, or whole sessions where a class has several",
    )
    skip_unreadable: Annotated[bool, CHANGEABLE] = Field(
        default=False,
        description="skip photos that cannot be decoded",
    )
    class_order: Annotated[Text, PathOr(("sorted", "shuffled")), SHUFFLES] = Field(
        default="sorted",
        description="sorted, shuffled, or a file with one class name per line",
    )
    order_seed: Annotated[int, SHUFFLES] = Field(
        default=1993,
        ge=0,
        description="seed of the shuffled class order",
    )
    seed: Annotated[int, SHUFFLES] = Field(
        default=1,
        ge=0,
        description="seed of the initial weights and of training",
    )

    backbone: Name = Field(
        default="resnet18",
        title="The network",
        description="resnet18, resnet32, tiny, timm:NAME, hf:NAME or a folder of weights",
    )
    pretrained: bool = Field(
        default=False,
        description="start from the backbone's published weights",
    )
    resnet18_weights: Annotated[Literal["a1_in1k", "tv_in1k"], any_case] = Field(
        default="a1_in1k",
        description="timm's weights for a pretrained resnet18; tv_in1k fine-tunes better",
    )
    augment: Annotated[Augment, any_case] = Field(
        default="flip",
        description="shift moves and zooms a photo, which hides a part's size; rotate turns it by "
        "any angle; flip and crop make left- and right-handed parts look alike; cifar "
        "pads, crops, flips and changes the brightness",
    )

    deploy_precision: Annotated[DeployPrecision, MODEL, CHANGEABLE] = Field(
        default="fp32",
        title="The deployed model",
        description="of model.onnx; auto keeps int8 if that is faster here and loses under a point",
    )

    keep_models: Annotated[KeptModels, BOOKKEEPING, CHANGEABLE] = Field(
        default=10,
        description="how many tasks' models to keep, in the folder and in MLflow",
    )
    deleted: Annotated[DeletedPhotos, BOOKKEEPING, CHANGEABLE] = Field(
        default="forget",
        description="whether updates unlearn the photos that have been deleted",
    )
    max_error: Annotated[MaxError, BOOKKEEPING, MODEL, CHANGEABLE] = Field(
        default="none",
        title="Answers that go to a person",
        description="the percentage of automatic answers that may be wrong; others are `unsure`",
    )
    unknown: Annotated[bool, MODEL, CHANGEABLE] = Field(
        default=False,
        description="answer `unknown` for a part that was not learned",
    )
    refuse_known: Annotated[RefusedPercent, BOOKKEEPING, MODEL, CHANGEABLE] = Field(
        default=5,
        description="the percentage of known parts that may be called unknown",
    )
    threshold_photos: Annotated[Text | None, _PATH_OR_NONE, BOOKKEEPING, MODEL, CHANGEABLE] = Field(
        default=None,
        min_length=1,
        description="labelled photos from another day to fit those thresholds on, instead of "
        "the validation photos",
    )

    inference_seconds: Annotated[float, BOOKKEEPING] = Field(
        default=60,
        ge=0,
        title="The energy of use",
        description="how long to measure the final model's inference energy; 0 to skip",
    )
    predictions_per_second: Annotated[float | None, BOOKKEEPING] = Field(
        default=None,
        ge=0.01,
        description="also measure it at your station's rate, with decoding",
    )
    out: Annotated[Path | None, PathOr(), BOOKKEEPING] = Field(
        default=None,
        title="Output",
        description="the run folder; a new one under RECIL_HOME/runs unless given",
    )
    dry_run: Annotated[bool, BOOKKEEPING] = Field(
        default=False,
        description="only forecast the time, energy, memory and disk",
    )

    @property
    def error_target(self) -> float | None:
        """The percentage of automatic answers that may be wrong, or None if there is no limit."""
        return None if self.max_error == "none" else self.max_error

    @property
    def validation_share(self) -> float:
        """The share of each class that is held out, if the data has no split of its own."""
        return 0.1 if self.validation == "cross" else 0.2

    @property
    def is_order_free(self) -> bool:
        """Whether learning class by class gives the same model as retraining on all photos."""
        return self.method in ORDER_FREE_METHODS and not self.is_method_flag_on("tune")

    def is_method_flag_on(self, name: str) -> bool:
        """Return whether a boolean method setting is on. It may still be text, as it was typed."""
        given = {key.lower(): value for key, value in self.method_settings.items()}
        try:
            return TypeAdapter(bool).validate_python(given.get(name, False))
        except ValueError:  # the method's own settings will say what is wrong with it
            return True


class ExperimentSettings(Settings):
    """The settings of a run that trains a method in torch."""

    batch_size: int = Field(
        default=16,
        ge=2,
        le=1_000_000,
        title="Training",
        description="images per training step",
    )
    lr: float = Field(
        default=0.1,
        gt=0,
        description="SGD's learning rate, from which AdamW's is derived",
    )
    epoch_scale: float = Field(
        default=1,
        gt=0,
        le=10_000,
        description="multiplies all epochs and milestones",
    )
    memory_per_class: int | None = Field(
        default=None,
        ge=1,
        description="exemplars (old images) per class",
    )
    memory_total: int | None = Field(
        default=None,
        ge=1,
        description="exemplars (old images) in total",
    )
    memory_mb: float | None = Field(
        default=None,
        gt=0,
        description="one budget for the exemplars and all that the method holds, its model too",
    )
    exemplars: Annotated[Literal["herding", "random", "clusters"], any_case] = Field(
        default="herding",
        description="how to choose them; clusters is k-means on a frozen DINO model's features",
    )
    engine: Annotated[Literal["fast", "reference"], any_case] = Field(
        default="reference",
        title="Engine",
        description="reference computes as each method's original code does; fast costs less",
    )
    precision: Annotated[Literal["auto", "fp32", "bf16"], any_case, CHANGEABLE] = Field(
        default="auto",
        description="the fast engine's precision; auto is bf16 where the hardware has it",
    )
    cache_mb: float = Field(
        default=2000,
        ge=0,
        description="size limit of the fast engine's cache of frozen networks' outputs",
    )
    cuda_graphs: bool = Field(
        default=True,
        description="let the fast engine run a step as one CUDA graph",
    )


class ClassifierSettings(Settings):
    """The settings of a run that fits the closed-form classifier."""

    effort: Annotated[Effort | None, MODEL, CHANGEABLE] = Field(
        default=None,
        title="The classifier's networks",
        description="for layer-lda: low has one small network, normal asks a second about "
        "doubtful photos, and high asks a larger second about every photo",
    )

    @property
    def validation_share(self) -> float:
        """Cross-validation holds no photos out, unless only one context may be learned."""
        if self.validation == "cross" and not self.train_context:
            return 0
        return super().validation_share


SETTINGS_CLASSES: dict[Kind, type[ExperimentSettings | ClassifierSettings]] = {
    "experiment": ExperimentSettings,
    "classifier": ClassifierSettings,
}


def settings_of_kind(
    kind: Kind, values: Mapping[str, Any]
) -> ExperimentSettings | ClassifierSettings:
    """Return the validated settings of a kind of run, ignoring the `values` of the other kind."""
    settings_class = SETTINGS_CLASSES[kind]
    fields = settings_class.model_fields
    applicable = {name: value for name, value in values.items() if name in fields}
    return validate(settings_class, applicable)


class RunRequest(ExperimentSettings, ClassifierSettings):
    """Every option of `run` and `learn`. The options decide which kind of run they start."""

    @property
    def kind(self) -> Kind:
        """`classifier` for an untuned Layer LDA with an option that only the closed form has."""
        if self.method != CLOSED_FORM_METHOD or self.is_method_flag_on("tune"):
            return "experiment"
        ignores_disturbance = any(self.is_method_flag_on(f"ignore_{name}") for name in DISTURBANCES)
        if self.validation == "cross" or self.effort or ignores_disturbance:
            return "classifier"
        return "experiment"

    @property
    def validation_share(self) -> float:
        return self.settings().validation_share

    def settings(self) -> ExperimentSettings | ClassifierSettings:
        """Return the settings of the run's kind, without the options that it has no use for."""
        settings_class = SETTINGS_CLASSES[self.kind]
        return settings_class.model_construct(**dict(self))


# The settings that name a folder of photos, or `none` to go without one.
OPTIONAL_FOLDERS = [
    name for name, keywords in Settings.path_keywords().items() if keywords == ("none",)
]


# --- Settings of other things than a new run ---


class DiscriminantSettings(SettingsModel):
    """The method settings of Layer LDA that its closed form depends on."""

    shrinkage: float = Field(default=0.1, ge=1e-4, le=1)  # of the covariance, towards identity
    zooms: int = Field(default=0, ge=0, le=8)  # extra centre crops of each training photo
    rotations: int = Field(default=0, ge=0, le=35)  # extra, evenly turned views of each photo
    pooling: Pooling = "mean"
    # The head learns to ignore these, from disturbed copies of some photos.
    ignore_light: bool = False
    ignore_frame: bool = False
    ignore_angle: bool = False

    @property
    def ignored(self) -> list[str]:
        """The disturbances that the head learns to ignore."""
        return [name for name in DISTURBANCES if getattr(self, f"ignore_{name}")]

    @property
    def views(self) -> int:
        """The number of views of each training photo, including the photo itself."""
        return (1 + self.zooms) * (1 + self.rotations)

    @property
    def zoom_shares(self) -> list[float]:
        """Each centre crop's side, as a share of the photo's. They approach a half."""
        return [1 - zoom / (1 + self.zooms) / 2 for zoom in range(1, 1 + self.zooms)]


class BaselineSettings(MeterSettings):
    """The options of `recil baseline`."""

    baseline_seconds: float = Field(
        default=60,
        ge=1,
        description="how long to measure idle power; the paper uses 1800",
    )


class RuntimeSettings(SettingsModel):
    """The settings of every command that runs an exported model."""

    runtime: Annotated[Literal["onnxruntime", "openvino"], any_case] = Field(
        default="onnxruntime",
        description="what runs the model; openvino is faster on some processors",
    )


class PredictorSettings(RuntimeSettings):
    """The settings that say how an exported model answers."""

    top: int = Field(default=3, ge=1, description="how many classes to list for each photo")
    min_score: float = Field(
        default=0,
        ge=0,
        le=1,
        description="answer `unsure` below this top score",
    )
    threads: int = Field(
        default=1,
        ge=1,
        le=256,
        description="threads for each photo; 1 takes the least energy",
    )


class StoredRunSettings(SettingsModel):
    """The settings that may have changed since a stored run was started."""

    data: Text | None = Field(
        default=None,
        title="What has changed since the run",
        description="where the photos are now",
    )
    data_root: Text | None = Field(default=None, description="where its benchmark's files are now")
    labels: Text | None = Field(
        default=None,
        min_length=1,
        description="where the file of labels is now, or auto or none",
    )
    class_column: Text | None = Field(
        default=None,
        description="its column that has the classes now",
    )
    device: Device | None = Field(default=None, description="auto, cpu, cuda or cuda:N")
    method: Name | None = Field(
        default=None,
        description="where the run's own FILE.py:Class is now",
    )


class ResumeSettings(StoredRunSettings):
    """The options of `recil resume`. None keeps the run's own setting."""

    test: Text | None = Field(
        default=None,
        min_length=1,
        description="the folder of test photos from now on, or none",
    )
    meter: MeterName | None = Field(
        default=None,
        description="another meter, or the plug's new address",
    )
    precision: Annotated[Literal["fp32"], any_case] | None = Field(
        default=None,
        description="continue in fp32, on a device that has no bf16",
    )
