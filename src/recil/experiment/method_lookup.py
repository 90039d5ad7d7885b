"""Finds the method that `--method` names. Only that one is imported."""

import hashlib
import inspect
import shlex
import sys
from importlib import metadata, util
from pathlib import Path
from pkgutil import resolve_name
from types import ModuleType

from recil.config.host import home, home_folder
from recil.config.paths import method_file, method_name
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
    "simplecil": "recil.methods.simplecil:SimpleCil",
    "ranpac": "recil.methods.ranpac:RanPac",
    "layer-lda": "recil.methods.layer_lda:LayerLda",
}
ENTRY_POINT_GROUP = "recil.methods"
_TRUSTED = "trusted-methods"  # an empty file for each one that the user has named, by its hash


def find_method(name: str) -> type[Method]:
    """A built-in method, an installed package's, or `FILE.py:Class`."""
    if name in BUILT_IN:
        return resolve_name(BUILT_IN[name])
    if path := method_file(name):
        found = _class_in_file(path, "" if name.endswith(".py") else method_name(name))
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


def require_trusted(stored_name: str) -> None:
    """A run folder may be someone else's, so its word alone does not get a file executed."""
    path = method_file(stored_name)
    if path and path.is_file() and not (home() / _TRUSTED / _sha256(path)).exists():
        raise InputError(
            f"The run's method is in {path}, which has changed, or which you have never run.",
            f"Read the file. To execute it, add --method {shlex.quote(stored_name)}",
        )


def source_sha256(method: type[Method]) -> str:
    """Of the file that defines it."""
    return _sha256(Path(inspect.getfile(method)))


def _sha256(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def _is_method(candidate: object) -> bool:
    return isinstance(candidate, type) and issubclass(candidate, Method)


def _class_in_file(path: Path, class_name: str) -> type[Method]:
    if not path.is_file():
        raise InputError(f"The method file {path} does not exist.", "Check --method FILE.py:Class.")
    module = _import_file(path)
    (home_folder(_TRUSTED) / _sha256(path)).touch()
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
