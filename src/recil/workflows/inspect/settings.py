"""The options of `recil inspect`."""

from typing import Annotated, Literal

from pydantic import Field

from recil.config.settings import PhotoSettings
from recil.config.values import AbsolutePath, Device, Fit, Name, SplitUnit, any_case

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
