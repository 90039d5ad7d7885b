"""A recipe is the classifier's hyperparameters, with the network of its second opinion."""

from pydantic import BaseModel, ConfigDict

from recil.config.presets import FIXED_RECIPE, LEARN_DEFAULTS, SECOND_OPINIONS
from recil.config.settings import ClassifierSettings, DiscriminantSettings, Settings
from recil.runs.results import TaskRecord


class SecondOpinion(BaseModel):
    """A larger network, which looks at the photos that the first one doubts."""

    model_config = ConfigDict(frozen=True)

    network: str  # timm's name of a vision transformer
    size_px: int  # of the part's close-up
    percent: float  # of the held-out photos, which are to count as doubtful


class Recipe(DiscriminantSettings):
    disturbed_photos: int = 300  # at most so many photos get a copy with each disturbance
    second_opinion: SecondOpinion | None = None


def recipe_for(settings: ClassifierSettings) -> Recipe:
    """Return the recipe of a task that starts from the pixels."""
    if settings.effort is None:
        return Recipe.model_validate(_given_values(settings))
    # Whoever names a backbone may be offline, or may have chosen a large one already.
    has_default_backbone = settings.pretrained and settings.backbone == LEARN_DEFAULTS["backbone"]
    is_wanted = has_default_backbone or settings.effort == "high"
    second_opinion = SECOND_OPINIONS.get(settings.effort) if is_wanted else None
    values = FIXED_RECIPE | _given_values(settings) | {"second_opinion": second_opinion}
    return Recipe.model_validate(values)


def recipe_of(task: TaskRecord, settings: Settings) -> Recipe:
    """Return the recipe of a stored task."""
    return Recipe.model_validate(task.recipe or _given_values(settings))


def _given_values(settings: Settings) -> dict[str, object]:
    given = settings.method_settings
    return {name: given[name] for name in given if name in DiscriminantSettings.model_fields}
