"""The types of the settings' values.

Each type accepts the forms in which people write it on the command line, in YAML or in Python. A
parser raises `ValueError` with a sentence that `validation.validate` shows as the remedy.
"""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from recil.config.meter_address import parse_meter
from recil.config.schedules import Increments, JointUpdates
from recil.files import absolute


def _lower_case(value: Any) -> str:
    return str(value).strip().lower()


def _path_to_text(value: Any) -> Any:
    return str(value) if isinstance(value, Path) else value


def _text_to_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _command_line_form(value: Any) -> str:
    """Return a list, mapping or number from YAML or Python as it would be typed in an option."""
    if isinstance(value, list | tuple):
        return ",".join(str(item) for item in value)
    if isinstance(value, dict):  # YAML reads `every: 6` as a mapping
        return ",".join(f"{key}:{item}" for key, item in value.items())
    return str(value)


def _parsed_by(parse: Callable[[str], object]) -> BeforeValidator:
    """Return a validator that checks a value with `parse`, and stores its canonical text."""

    def canonical_text(value: Any) -> str:
        parsed = parse(_command_line_form(value))
        return str(parsed)

    return BeforeValidator(canonical_text)


def _normalise_name(name: str) -> str:
    """Lower-case a name, unless it has `:` or `/`, as timm:NAME and FILE.py:Class do."""
    return name if ":" in name or "/" in name else name.lower()


def _parse_pairs(value: Any) -> Any:
    """Parse NAME=VALUE,NAME=VALUE. A part without `=` adds a value to the name before it."""
    if not isinstance(value, str):
        return value

    pairs: dict[str, list[str]] = {}
    name = ""
    for part in value.split(","):
        item = part
        if "=" in part:
            name, _, item = part.partition("=")
        if not name.strip() or not item.strip():
            raise ValueError("Write NAME=VALUE, with commas between several.")
        pairs.setdefault(name.strip(), []).append(item.strip())
    return {name: items[0] if len(items) == 1 else items for name, items in pairs.items()}


def _parse_region(value: Any) -> tuple[float, ...]:
    with suppress(ValueError):
        edges = [float(edge) for edge in _command_line_form(value).split(",")]
        left, top, right, bottom = edges
        if 0 <= left < right <= 1 and 0 <= top < bottom <= 1:
            return left, top, right, bottom
    raise ValueError(
        "Give LEFT,TOP,RIGHT,BOTTOM, each from 0 to 1: pixels divided by the width or the height. "
        "The upper right quarter is 0.5,0,1,0.5."
    )


def _parse_bit_depth(value: Any) -> int | str:
    text = _lower_case(value)
    if text == "auto":
        return text
    if text.isdecimal() and 8 <= int(text) <= 16:
        return int(text)
    raise ValueError("Give auto, or a number of bits from 8 to 16.")


def _parse_error_percent(value: Any) -> float:
    with suppress(ValueError):
        percent = float(str(value).strip().removesuffix("%"))
        if 0 < percent <= 50:
            return percent
    raise ValueError("Give a percentage above 0 and up to 50, such as 1 or 0.5.")


def _parse_max_error(value: Any) -> float | str:
    return "none" if _lower_case(value) == "none" else _parse_error_percent(value)


def _parse_encoding(value: Any) -> str:
    name = _lower_case(value)
    if name == "auto":
        return name
    try:
        b"a".decode(name, "ignore")  # unlike codecs.lookup, this refuses codecs such as base64
    except LookupError:
        raise ValueError("Give auto, or an encoding such as cp850, cp932 or utf-8.") from None
    return name


# Add this to an annotation to accept a choice in any letter case.
any_case = BeforeValidator(_lower_case)

# General
Text = Annotated[str, BeforeValidator(_path_to_text)]
Name = Annotated[Text, AfterValidator(_normalise_name)]
AbsolutePath = Annotated[Path, AfterValidator(absolute)]
Pairs = Annotated[dict[str, Any], BeforeValidator(_parse_pairs)]

# The machine
Device = Annotated[str, Field(pattern=r"^(auto|cpu|cuda(:\d+)?)$"), any_case]
MeterName = Annotated[str, _parsed_by(parse_meter)]

# Photos
_Globs = Annotated[list[str], BeforeValidator(_text_to_list)]
ContextMap = Annotated[dict[str, _Globs], BeforeValidator(_parse_pairs)]
ZipEncoding = Annotated[str, BeforeValidator(_parse_encoding)]
BitDepth = Annotated[int | Literal["auto"], BeforeValidator(_parse_bit_depth)]
Region = Annotated[tuple[float, float, float, float], BeforeValidator(_parse_region)]
Fit = Annotated[Literal["squeeze", "pad", "crop"], any_case]
SplitUnit = Annotated[Literal["photo", "group", "session"], any_case]
DeletedPhotos = Annotated[Literal["forget", "keep"], any_case]

# Tasks and training
Experiment = Literal["exp1", "exp2", "exp3", "exp4", "custom"]
IncrementsText = Annotated[str, _parsed_by(Increments.parse)]
JointUpdatesText = Annotated[str, _parsed_by(JointUpdates.parse)]
Augment = Literal["flip", "none", "shift", "crop", "cifar", "rotate"]
# What has become of a phase's CUDA graph. "unknown code" is a method or backbone from elsewhere.
GraphUse = Literal["replayed", "too short", "unknown code", "no memory", "failed"]
Effort = Annotated[Literal["low", "normal", "high"], any_case]
Pooling = Literal["mean", "whole", "peaks", "part", "both", "closer"]

# The deployed model
DeployPrecision = Annotated[Literal["fp32", "int8", "auto"], any_case]
KeptModels = Annotated[int, Field(ge=1)]
RefusedPercent = Annotated[float, Field(ge=0, le=50)]
ErrorPercent = Annotated[float, BeforeValidator(_parse_error_percent)]
MaxError = Annotated[float | Literal["none"], BeforeValidator(_parse_max_error)]
