"""The options of `recil evaluate`."""

from pydantic import Field

from recil.config.settings import LabelSettings, RuntimeSettings
from recil.config.values import AbsolutePath, ErrorPercent, RefusedPercent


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
