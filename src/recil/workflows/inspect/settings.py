"""The options of `recil inspect`."""

from typing import Annotated, Literal

from pydantic import Field

from recil.config.settings import (
    AbsolutePath,
    ContextMap,
    Declared,
    Device,
    Name,
    any_case,
)

DINO = "hf:facebook/dinov2-small"


class InspectSettings(Declared):
    metadata: AbsolutePath | None = Field(
        None,
        title="Data",
        description="a CSV file with a row for each class: superclass, weight, length",
    )
    decimal: Annotated[Literal["point", "comma"], any_case] | None = Field(
        None, description="that file's decimal mark, where its numbers leave that open"
    )
    context_map: ContextMap = Field({}, description="as for `recil run`")
    split: Annotated[Literal["photo", "group"], any_case] = Field(
        "group", description="as for `recil run`, where the data brings no split"
    )
    backbone: Name = Field(
        DINO,
        title="The map of the classes",
        description="whose features place the classes; none for no map",
    )
    image_size: int = Field(224, ge=32, le=2048, description="side of the square, in pixels")
    photos_per_class: int = Field(10, ge=1, description="how many of them go through the backbone")
    device: Device = Field("auto", description="auto, cpu, cuda or cuda:N")
    out: AbsolutePath | None = Field(
        None,
        title="Output",
        description="FILE.html, or a folder; a new one under RECIL_HOME/reports unless given",
    )
