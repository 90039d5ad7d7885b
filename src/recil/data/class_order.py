"""Decides the order in which classes are learned."""

import re
from collections import Counter
from collections.abc import Collection
from pathlib import Path
from unicodedata import normalize

import numpy as np

from recil.errors import InputError, list_some, suggest


def order_classes(names: Collection[str], class_order: str, seed: int) -> list[str]:
    """Order the classes by `class_order`: `sorted`, `shuffled`, or a file naming some or all."""
    ordered = sorted(names, key=natural_sort_key)
    if class_order == "sorted":
        return ordered
    if class_order == "shuffled":
        return shuffled(ordered, seed)
    return _read_order(Path(class_order), ordered)


def shuffled(names: list[str], seed: int) -> list[str]:
    # The legacy generator's stream is frozen, so the order is the same in every NumPy.
    permutation = np.random.RandomState(seed).permutation(len(names))
    return [names[index] for index in permutation]


def natural_sort_key(name: str) -> tuple[list[str | int], str]:
    """Return a sort key that ignores case and puts part2 before part10."""
    parts = re.split(r"(\d+)", name.casefold())  # text and numbers alternate
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], name


def _read_order(path: Path, known: list[str]) -> list[str]:
    """Read one class per line. Each must be `known`, and occur once."""
    try:
        lines = normalize("NFC", path.read_text(encoding="utf-8-sig")).splitlines()
    except (OSError, UnicodeError) as error:
        raise InputError(
            f"Cannot read the class order from {path}: {error}.",
            "Give --class-order sorted, shuffled, or a UTF-8 file with one class name per line.",
        ) from None

    order = [line.strip() for line in lines if line.strip()]
    if not order:
        raise InputError(f"{path} names no class.", "Write one class name per line.")
    if unknown := [name for name in order if name not in known]:
        raise InputError(
            f"{path} names classes that the data does not have: {list_some(unknown)}.",
            suggest(unknown[0], known, "Write one class folder's name per line, and nothing else."),
        )
    if repeated := [name for name, count in Counter(order).items() if count > 1]:
        raise InputError(f"{path} repeats {list_some(repeated)}.", "Name each class once.")
    return order
