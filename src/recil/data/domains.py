"""Orders a catalog's contexts into the tasks of a domain-incremental run."""

from dataclasses import replace

from recil.config.settings import Settings
from recil.data.catalog import Catalog
from recil.data.class_order import natural_sort_key, shuffled
from recil.data.photo import Photo
from recil.errors import InputError, list_some


def by_context(catalog: Catalog, settings: Settings) -> Catalog:
    """Return the catalog with a task for each context that has training photos.

    A class arrives with its first context. Photos in no context are left out.
    """
    train = _with_context(catalog.train)
    contexts = _ordered_contexts({str(photo.context) for photo in train}, settings)
    if len(contexts) < 2:
        raise InputError(
            f"--scenario domain needs two contexts, and the training photos have {len(contexts)}.",
            "Say which folders or files are in which, as in --context-map lab=cam1_*,line=cam2_*",
        )

    first_task = dict.fromkeys(catalog.classes, len(contexts) - 1)
    for photo in train:
        task = contexts.index(str(photo.context))
        first_task[photo.class_name] = min(first_task[photo.class_name], task)
    first_tasks = list(first_task.values())
    validated = {photo.context for photo in catalog.val}
    warnings = list(catalog.warnings)
    if unvalidated := [context for context in contexts if context not in validated]:
        warnings.append(
            "the accuracy matrix and forgetting leave out the contexts that have no validation "
            f"photo: {list_some(unvalidated)}"
        )
    return replace(
        catalog,
        classes=sorted(catalog.classes, key=lambda name: first_task[name]),
        increments=[first_tasks.count(task) for task in range(len(contexts))],
        contexts=contexts,
        warnings=warnings,
        train=train,
        val=_with_context(catalog.val),
    )


def _with_context(photos: list[Photo]) -> list[Photo]:
    return [photo for photo in photos if photo.context]


def _ordered_contexts(present: set[str], settings: Settings) -> list[str]:
    """Order them as --context-map does, and the others by name."""
    named = [context for context in settings.context_map if context in present]
    ordered = named + sorted(present - set(named), key=natural_sort_key)
    return shuffled(ordered, settings.order_seed) if settings.class_order == "shuffled" else ordered
