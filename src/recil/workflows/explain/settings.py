"""The options of `recil explain`."""

from pydantic import Field

from recil.config.settings import StoredRunSettings
from recil.config.values import AbsolutePath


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
