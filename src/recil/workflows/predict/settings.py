"""The options of `recil predict`."""

from pydantic import Field

from recil.config.settings import AbsolutePath, RuntimeSettings


class PredictSettings(RuntimeSettings):
    top: int = Field(3, ge=1, description="how many classes to list for each photo")
    min_score: float = Field(0, ge=0, le=1, description="answer `unsure` below this top score")
    review: AbsolutePath | None = Field(
        None, description="copy the refused and the doubtful photos to this folder, in groups"
    )
    threads: int = Field(
        1, ge=1, le=256, description="threads for each photo; 1 takes the least energy"
    )
