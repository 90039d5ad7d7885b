"""Validates settings, and turns pydantic's errors into an `InputError` with a remedy."""

from collections.abc import Iterator, Mapping
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from recil.errors import InputError, suggest

AnySettings = TypeVar("AnySettings", bound=BaseModel)


def validate(
    model: type[AnySettings], values: Mapping[str, Any], noun: str = "setting"
) -> AnySettings:
    """Return `values` as an instance of `model`, or raise `InputError` for the first bad one.

    `noun` is what the error's message calls a value.
    """
    try:
        return model.model_validate(values)
    except ValidationError as error:
        details = error.errors()[0]
    # Raised outside the handler, since a chained pydantic error could quote a password.
    raise _input_error(details, model, noun)


def flatten(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the leaves of nested mappings with their dotted names, such as `main.epochs`."""
    for name, value in values.items():
        if isinstance(value, Mapping):
            yield from flatten(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value


def _input_error(details: Mapping[str, Any], model: type[BaseModel], noun: str) -> InputError:
    name = ".".join(str(part) for part in details["loc"])
    if details["type"] == "extra_forbidden":
        return InputError(f"There is no {noun} '{name}'.", suggest(name, _dotted_names(model)))
    if details["type"] == "missing":
        return InputError(f"The {noun} '{name}' has no default.", "Give it a value.")

    if details["type"] == "string_pattern_mismatch":
        remedy = f"Give {model.model_fields[name].description}"
    else:
        remedy = details["msg"].removeprefix("Value error, ")
    if not remedy.endswith((".", "?")):
        remedy += "."

    # A meter's URL may hold a password.
    value = "this value" if name == "meter" else repr(details["input"])
    return InputError(f"The {noun} '{name}' cannot be {value}.", remedy)


def _dotted_names(model: type[BaseModel]) -> list[str]:
    names = []
    for name, field in model.model_fields.items():
        if isinstance(field.default, BaseModel):
            names += [f"{name}.{inner}" for inner in _dotted_names(type(field.default))]
        else:
            names.append(name)
    return names
