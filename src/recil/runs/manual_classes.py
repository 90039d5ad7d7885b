"""The manual classes of a model: those whose answers go to a person, whatever their score."""

from collections.abc import Mapping
from typing import Literal

from pydantic import BaseModel

from recil.errors import list_some
from recil.runs.error_threshold import ErrorThreshold
from recil.units import counted

# A class passes its trial if the deployed model recognises enough of its next photos.
TRIAL_PHOTOS = 10
MIN_RECOGNISED_SHARE = 0.8


class ClassOnTrial(BaseModel):
    """A class that has yet to show that it is recognised on photos which were not learned.

    Attributes:
        reason: "new", "changed" if its latest photos were unlike the earlier ones, or "weak" if it
            has got much worse or has failed a trial.
        photos: How many photos it has gained since its trial began.
        recognised: How many of those the deployed model had recognised beforehand.
        taken_for: The classes that its photos are often taken for. They are manual too.
    """

    reason: Literal["new", "changed", "weak"]
    photos: int = 0
    recognised: int = 0
    taken_for: list[str] = []


_REASONS = {
    "new": "It is new.",
    "changed": "Its latest photos were unlike its earlier ones. If they show another part, move "
    "them.",
    "weak": "Too few of its photos are recognised.",
}
_OVER_THE_LIMIT = "Other parts were taken for it too often in a test. Teach more photos of those."


def manual_classes(
    on_trial: Mapping[str, ClassOnTrial], threshold: ErrorThreshold | None = None
) -> dict[str, str]:
    """Return each manual class, with sentences on why it is manual and what would change that."""
    explanations = {}
    mistaken_by: dict[str, list[str]] = {}
    for name, trial in on_trial.items():
        missing = counted(TRIAL_PHOTOS - trial.photos, "more photo")
        explanations[name] = (
            f"{_REASONS[trial.reason]} It becomes automatic once it is taught {missing} from the "
            f"line, if {MIN_RECOGNISED_SHARE:.0%} of those are recognised."
        )
        for other in trial.taken_for:
            mistaken_by.setdefault(other, []).append(name)

    for name, others in mistaken_by.items():
        listed = list_some(others, most=3)
        explanations.setdefault(
            name,
            f"Photos of {listed} are taken for it. It becomes automatic again once that part is.",
        )
    for name in threshold.manual_classes if threshold else ():
        explanations.setdefault(name, _OVER_THE_LIMIT)
    return explanations
