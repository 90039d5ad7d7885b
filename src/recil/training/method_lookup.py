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
        found = _class_in_file(path, "" if name.endswith(".py") else method_name(name))
    else:
        installed = metadata.entry_points(group=ENTRY_POINT_GROUP)
        if name not in installed.names:
            known = [*BUILT_IN_METHODS, *installed.names, "FILE.py:Class"]
            raise InputError(f"There is no method '{name}'.", suggest(name, known))
        found = installed[name].load()
    if not _is_method(found) or inspect.isabstract(found):
        raise InputError(
            f"{name} is not a method.",
            "Derive it from recil.learning.Method, and give it a plan(). See docs/methods.md.",
        )
    return found


def source_sha256(method: type[Method]) -> str:
    """Return the SHA-256 of the file that defines `method`."""
    return file_sha256(Path(inspect.getfile(method)))


def _is_method(candidate: object) -> bool:
    return isinstance(candidate, type) and issubclass(candidate, Method)


def _class_in_file(path: Path, class_name: str) -> type[Method]:
    if not path.is_file():
        raise InputError(f"The method file {path} does not exist.", "Check --method FILE.py:Class.")
    module = _import_file(path)
    trust(path)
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
        # Compile the source, not cached bytecode, so that the logged hash matches what ran.
        exec(compile(path.read_bytes(), path, "exec"), vars(module))
    except Exception as error:
        raise InputError(
            f"{path} cannot be imported: {type(error).__name__}: {error}",
            f"`python {path.name}` shows where. It can import installed packages only.",
        ) from None
    return module


def method_settings_for(method: type[Method], run: Settings) -> MethodSettings:
    """Return the defaults of the run's profile, with the changes that the user asked for."""
    if run.augment == "rotate" and issubclass(method, FrozenBackboneMethod):
        own = {"rotations": DEFAULT_ROTATIONS} | run.method_settings
        run = run.model_copy(update={"method_settings": own})
    # Not inherited, since values that were tuned for one method say nothing of its subclass.
    practical = vars(method).get("Practical")
    if practical is None or not _suits_practical_defaults(method, run):
        return method.Settings.with_changes(run.method_settings)
    return method.Settings.model_validate(practical.with_changes(run.method_settings).model_dump())


def _suits_practical_defaults(method: type[Method], run: Settings) -> bool:
    if method.trains_backbone:  # a few epochs of AdamW do not train a network from scratch
        return run.profile == "practical" and run.pretrained
    return run.profile != "paper"
