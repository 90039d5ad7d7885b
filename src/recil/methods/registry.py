"""Finds the method that `--method` names. Only that one is imported."""

import hashlib
import inspect
import sys
from importlib import metadata, util
from pathlib import Path
from pkgutil import resolve_name
from types import ModuleType

from recil.config.paths import method_file
from recil.errors import InputError, suggest
from recil.learning.method import Method

BUILT_IN = {
    "podnet": "recil.methods.podnet:PodNet",
    "der": "recil.methods.der:Der",
    "foster": "recil.methods.foster:Foster",
    "pod-aanet": "recil.methods.pod_aanet:PodAaNet",
    "joint": "recil.methods.joint:Joint",
    "finetune": "recil.methods.finetune:Finetune",
    "replay": "recil.methods.replay:Replay",
    "icarl": "recil.methods.icarl:ICaRL",
    "wa": "recil.methods.wa:WeightAligning",
}
ENTRY_POINT_GROUP = "recil.methods"


def find_method(name: str) -> type[Method]:
    """A built-in method, an installed package's, or `FILE.py:Class`."""
    if name in BUILT_IN:
        return resolve_name(BUILT_IN[name])
    if path := method_file(name):
        found = _class_in_file(path, name.rpartition(".py:")[2] if ".py:" in name else "")
    else:
        installed = metadata.entry_points(group=ENTRY_POINT_GROUP)
        if name not in installed.names:
            known = [*BUILT_IN, *installed.names, "FILE.py:Class"]
            raise InputError(f"There is no method '{name}'.", suggest(name, known))
        found = installed[name].load()
    if not _is_method(found) or inspect.isabstract(found):
        raise InputError(
            f"{name} is not a method.",
            "Derive it from recil.learning.Method, and give it a plan(). See docs/own-method.md.",
        )
    return found


def source_sha256(method: type[Method]) -> str:
    """Of the file that defines it."""
    return hashlib.sha256(Path(inspect.getfile(method)).read_bytes()).hexdigest()


def _is_method(candidate: object) -> bool:
    return isinstance(candidate, type) and issubclass(candidate, Method)


def _class_in_file(path: Path, class_name: str) -> type[Method]:
    if not path.is_file():
        raise InputError(f"The method file {path} does not exist.", "Check --method FILE.py:Class.")
    module = _import_file(path)
    if not hasattr(module, class_name):
        own = [
            f"{path.name}:{name}"
            for name, value in vars(module).items()
            if _is_method(value) and value.__module__ == module.__name__
        ]
        raise InputError(
            f"{path} has no class '{class_name}'." if class_name else f"Which class of {path}?",
            f"Give --method {' or '.join(own) or 'FILE.py:Class'}.",
        )
    return getattr(module, class_name)


def _import_file(path: Path) -> ModuleType:
    spec = util.spec_from_file_location(f"recil_own_method_{path.stem}", path)
    assert spec and spec.loader
    module = sys.modules[spec.name] = util.module_from_spec(spec)
    try:
        # From the source, not from cached bytecode, so that the logged hash is of what ran.
        exec(compile(path.read_bytes(), path, "exec"), vars(module))
    except Exception as error:
        raise InputError(
            f"{path} cannot be imported: {type(error).__name__}: {error}",
            f"`python {path.name}` shows where. It can import installed packages only.",
        ) from None
    return module
