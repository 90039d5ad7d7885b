"""The options of `recil predict`."""

from pydantic import Field

from recil.config.settings import PredictorSettings
from recil.config.values import AbsolutePath


class PredictSettings(PredictorSettings):
    together: bool = Field(False, description="the photos show one part, and get one answer")
    review: AbsolutePath | None = Field(
        None, description="copy the refused and the doubtful photos to this folder, in groups"
    )
