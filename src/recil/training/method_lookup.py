"""Finds the method that `--method` names, and chooses its defaults for a new run."""

import inspect
import sys
from importlib import metadata, util
from pathlib import Path
from pkgutil import resolve_name
from types import ModuleType

from recil.config.paths import method_file, method_name
from recil.config.presets import BUILT_IN_METHODS, DEFAULT_ROTATIONS
from recil.config.settings import Settings
from recil.config.trusted_methods import trust
from recil.errors import InputError, suggest
from recil.files import file_sha256
from recil.learning.frozen_method import FrozenBackboneMethod
from recil.learning.method import Method, MethodSettings

ENTRY_POINT_GROUP = "recil.methods"


def find_method(name: str) -> type[Method]:
    """Return the method class for a built-in name, an installed package's, or `FILE.py:Class`."""
    if name in BUILT_IN_METHODS:
        return resolve_name(f"recil.methods.{BUILT_IN_METHODS[name]}")

    if path := method_file(name):
        class_name = "" if name.endswith(".py") else method_name(name)
        found = _class_in_file(path, class_name)
    else:
        found = _installed_class(name)

    if not _is_method(found) or inspect.isabstract(found):
        raise InputError(
            f"{name} is not a method.",
            "Derive it from recil.learning.Method, and give it a plan(). See docs/own-methods.md.",
        )
    return found


def source_sha256(method: type[Method]) -> str:
    """Return the SHA-256 of the file that defines `method`."""
    return file_sha256(Path(inspect.getfile(method)))


def method_settings_for(method: type[Method], run: Settings) -> MethodSettings:
    """Return the defaults of the run's profile, with the changes that the user asked for."""
    changes = run.method_settings
    if run.augment == "rotate" and issubclass(method, FrozenBackboneMethod):
        changes = {"rotations": DEFAULT_ROTATIONS} | changes

    # Not inherited, since values that were tuned for one method say nothing of its subclass.
    practical_class = vars(method).get("Practical")
    if practical_class is None or not _suits_practical_defaults(method, run):
        return method.Settings.with_changes(changes)
    practical_settings = practical_class.with_changes(changes)
    return method.Settings.model_validate(practical_settings.model_dump())


def _suits_practical_defaults(method: type[Method], run: Settings) -> bool:
    if method.trains_backbone:  # a few epochs of AdamW do not train a network from scratch
        return run.profile == "practical" and run.pretrained
    return run.profile != "paper"


def _is_method(candidate: object) -> bool:
    return isinstance(candidate, type) and issubclass(candidate, Method)


def _installed_class(name: str) -> type[Method]:
    entry_points = metadata.entry_points(group=ENTRY_POINT_GROUP)
    if name not in entry_points.names:
        known = [*BUILT_IN_METHODS, *entry_points.names, "FILE.py:Class"]
        raise InputError(f"There is no method '{name}'.", suggest(name, known))
    return entry_points[name].load()


def _class_in_file(path: Path, class_name: str) -> type[Method]:
    if not path.is_file():
        raise InputError(f"The method file {path} does not exist.", "Check --method FILE.py:Class.")
    module = _import_file(path)
    trust(path)
    if hasattr(module, class_name):
        return getattr(module, class_name)

    choices = [
        f"{path.name}:{name}"
        for name, value in vars(module).items()
        if _is_method(value) and value.__module__ == module.__name__
    ]
    cause = f"{path} has no class '{class_name}'." if class_name else f"Which class of {path}?"
    raise InputError(cause, f"Give --method {' or '.join(choices) or 'FILE.py:Class'}.")


def _import_file(path: Path) -> ModuleType:
    spec = util.spec_from_file_location(f"recil_own_method_{path.stem}", path)
    assert spec and spec.loader
    module = util.module_from_spec(spec)
    sys.modules[spec.name] = module
    try:
        # Compile the source, not cached bytecode, so that the logged hash matches what ran.
        code = compile(path.read_bytes(), path, "exec")
        exec(code, vars(module))
    except Exception as error:
        raise InputError(
            f"{path} cannot be imported: {type(error).__name__}: {error}",
            f"`python {path.name}` shows where. It can import installed packages only.",
        ) from None
    return module
