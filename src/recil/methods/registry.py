"""Finds the method that `--method` names. Only that one is imported."""

from pkgutil import resolve_name

from recil.errors import InputError, suggest
from recil.learning.method import Method

BUILT_IN = {
    "podnet": "recil.methods.podnet:PodNet",
    "finetune": "recil.methods.finetune:Finetune",
    "joint": "recil.methods.joint:Joint",
}


def find_method(name: str) -> type[Method]:
    if name not in BUILT_IN:
        raise InputError(f"There is no method '{name}'.", suggest(name, BUILT_IN))
    return resolve_name(BUILT_IN[name])
