"""Says what a task has changed."""

from collections import Counter
from collections.abc import Mapping

from recil.runs.results import ClassChanges, TaskRecord
from recil.support.errors import name_some


def changes_by_kind(changes: ClassChanges) -> dict[str, list[str]]:
    kinds = {
        "New photos of known classes": with_counts(changes.added_photos),
        "Photos that have moved to another class, from": with_counts(changes.moved_photos),
        "Deleted photos": with_counts(changes.deleted_photos),
        "Overwritten photos": with_counts(changes.replaced_photos),
        "Renamed": [f"{old} to {name}" for old, name in changes.renamed.items()],
        "Retired": changes.retired,
        "Back in use": changes.restored,
    }
    return {heading: names for heading, names in kinds.items() if names}


def task_in_words(task: TaskRecord) -> str:
    kinds = ({"New classes": task.classes} if task.classes else {}) | changes_by_kind(task.changes)
    parts = [f"{heading.lower()}: {name_some(names, 3)}" for heading, names in kinds.items()]
    return "; ".join(parts) or ("a joint update" if task.kind == "joint" else "new settings")


def with_counts(counts: Mapping[str, int]) -> list[str]:
    return [f"{name} ({count:,})" for name, count in Counter(counts).most_common()]
