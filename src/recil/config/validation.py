"""Turns pydantic's validation errors into an `InputError` with a cause and a remedy."""

from collections.abc import Iterator, Mapping
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from recil.errors import InputError, suggest

AnySettings = TypeVar("AnySettings", bound=BaseModel)


def validate(
    model: type[AnySettings], values: Mapping[str, Any], noun: str = "setting"
) -> AnySettings:
    try:
        return model.model_validate(values)
    except ValidationError as error:
        finding = error.errors()[0]
    name = ".".join(str(part) for part in finding["loc"])
    if finding["type"] == "extra_forbidden":
        raise InputError(f"There is no {noun} '{name}'.", suggest(name, _names(model)))
    if finding["type"] == "missing":
        raise InputError(f"The {noun} '{name}' has no default.", "Give it a value.")
    remedy = finding["msg"].removeprefix("Value error, ")
    if finding["type"] == "string_pattern_mismatch":
        remedy = f"Give {model.model_fields[name].description}"
    # A meter's URL may hold a password.
    value = "this value" if name == "meter" else repr(finding["input"])
    raise InputError(
        f"The {noun} '{name}' cannot be {value}.", remedy if remedy[-1] == "." else f"{remedy}."
    )


def _names(model: type[BaseModel]) -> list[str]:
    names = []
    for name, field in model.model_fields.items():
        if isinstance(field.default, BaseModel):
            names += [f"{name}.{inner}" for inner in _names(type(field.default))]
        else:
            names.append(name)
    return names


def flatten(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in values.items():
        if isinstance(value, Mapping):
            yield from flatten(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value
