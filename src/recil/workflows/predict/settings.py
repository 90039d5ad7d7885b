"""The options of `recil predict`."""

from pydantic import Field

from recil.config.settings import AbsolutePath, PredictorSettings


class PredictSettings(PredictorSettings):
    review: AbsolutePath | None = Field(
        None, description="copy the refused and the doubtful photos to this folder, in groups"
    )
