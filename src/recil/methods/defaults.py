"""Chooses a method's defaults for a new run.

A stored run has recorded every setting that its release knew, and takes any later one from the
method's `Settings`. So those defaults never change, and better ones go into `Practical`.
"""

from recil.config.nesting import flatten
from recil.config.settings import Settings
from recil.learning.method import Method, MethodSettings
from recil.learning.schedule import Schedule


def method_settings_for(method: type[Method], run: Settings) -> MethodSettings:
    """Return the defaults of the run's profile, with the changes that the user asked for."""
    # Not inherited, since values that were tuned for one method say nothing of its subclass.
    practical = vars(method).get("Practical")
    if practical is None or not _suits_practical_defaults(method, run):
        return method.Settings.with_changes(run.method_settings)
    changes = _optimisers_of_given_rates(method, run) | run.method_settings
    return method.Settings.model_validate(practical.with_changes(changes).model_dump())


def _suits_practical_defaults(method: type[Method], run: Settings) -> bool:
    if method.trains_backbone:  # a few epochs of AdamW do not train a network from scratch
        return run.profile == "practical" and run.pretrained
    return run.profile != "paper"


def _optimisers_of_given_rates(method: type[Method], run: Settings) -> dict[str, str]:
    """A rate that is given without its optimiser means the same under every profile."""
    given = {path.lower().replace("-", "_") for path, _ in flatten(run.method_settings)}
    return {
        f"{name}.optimiser": field.default.optimiser
        for name, field in method.Settings.model_fields.items()
        if isinstance(field.default, Schedule) and f"{name}.lr" in given
    }
