"""A recipe is the classifier's hyperparameters: pooling, shrinkage, views and disturbances."""

from typing import Any

from recil.config.presets import FIXED_RECIPE
from recil.config.settings import ClassifierSettings, DiscriminantSettings, Settings
from recil.runs.results import TaskRecord

Recipe = DiscriminantSettings


def given_recipe(settings: Settings) -> dict[str, Any]:
    """Return the hyperparameters that the user has set. A search leaves them alone."""
    given = settings.method_settings
    return {name: value for name, value in given.items() if name in Recipe.model_fields}


def starting_recipe(settings: ClassifierSettings) -> Recipe:
    """Return the recipe that a search starts from, and that is used if there is no search."""
    defaults = FIXED_RECIPE if settings.effort else {}
    return Recipe.model_validate(defaults | given_recipe(settings))


def recipe_of(task: TaskRecord, settings: Settings) -> Recipe:
    """Return the recipe of a stored task."""
    return Recipe(**(task.recipe or given_recipe(settings)))
