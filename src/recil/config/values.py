"""The types of the settings' values, each of which reads the forms that people write."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from recil.config.meter_address import parse_meter
from recil.config.schedules import Increments, JointUpdates
from recil.files import absolute

Experiment = Literal["exp1", "exp2", "exp3", "exp4", "custom"]
Augment = Literal["flip", "none", "shift", "crop", "rotate"]


def _as_text(value: Any) -> str:
    """Return the command-line form of a list, mapping or number from YAML or Python."""
    if isinstance(value, list | tuple):
        return ",".join(map(str, value))
    if isinstance(value, dict):  # YAML reads `every: 6` as a mapping
        return ",".join(f"{key}:{item}" for key, item in value.items())
    return str(value)


def _parsed_by(parse: Callable[[str], object]) -> BeforeValidator:
    """Return a validator that checks a value with `parse`, and stores its canonical text."""
    return BeforeValidator(lambda value: str(parse(_as_text(value))))


def _pairs(value: Any) -> Any:
    """Parse NAME=VALUE,NAME=VALUE. A part without `=` adds a value to the name before it."""
    if not isinstance(value, str):
        return value
    pairs: dict[str, list[str]] = {}
    name = ""
    for part in value.split(","):
        if "=" in part:
            name, _, part = part.partition("=")
        if not name.strip() or not part.strip():
            raise ValueError("Write NAME=VALUE, with commas between several.")
        pairs.setdefault(name.strip(), []).append(part.strip())
    return {name: values[0] if len(values) == 1 else values for name, values in pairs.items()}


def _region(value: Any) -> tuple[float, ...]:
    with suppress(ValueError):
        left, top, right, bottom = map(float, _as_text(value).split(","))
        if 0 <= left < right <= 1 and 0 <= top < bottom <= 1:
            return left, top, right, bottom
    raise ValueError(
        "Give LEFT,TOP,RIGHT,BOTTOM, each from 0 to 1: pixels divided by the width or the height. "
        "The upper right quarter is 0.5,0,1,0.5."
    )


def _bit_depth(value: Any) -> int | str:
    text = str(value).strip().lower()
    if text == "auto" or (text.isdecimal() and 8 <= int(text) <= 16):
        return text if text == "auto" else int(text)
    raise ValueError("Give auto, or a number of bits from 8 to 16.")


def _error_percent(value: Any) -> float:
    with suppress(ValueError):
        if 0 < (percent := float(str(value).strip().removesuffix("%"))) <= 50:
            return percent
    raise ValueError("Give a percentage above 0 and up to 50, such as 1 or 0.5.")


def _error_percent_or_none(value: Any) -> float | str:
    return "none" if str(value).strip().lower() == "none" else _error_percent(value)


def _encoding(value: Any) -> str:
    if (name := str(value).strip().lower()) != "auto":
        try:
            b"a".decode(name, "ignore")
        except LookupError:
            raise ValueError("Give auto, or an encoding such as cp850, cp932 or utf-8.") from None
    return name


any_case = BeforeValidator(lambda value: str(value).strip().lower())
_text = BeforeValidator(lambda value: str(value) if isinstance(value, Path) else value)
Text = Annotated[str, _text]
# Names are lower-cased, except those with `:` or `/`, such as timm:NAME and FILE.py:Class.
Name = Annotated[
    str, _text, AfterValidator(lambda name: name if ":" in name or "/" in name else name.lower())
]
Device = Annotated[str, Field(pattern=r"^(auto|cpu|cuda(:\d+)?)$"), any_case]
MeterName = Annotated[str, _parsed_by(parse_meter)]
_Globs = Annotated[list[str], BeforeValidator(lambda one: [one] if isinstance(one, str) else one)]
ContextMap = Annotated[dict[str, _Globs], BeforeValidator(_pairs)]
SplitUnit = Annotated[Literal["photo", "group", "session"], any_case]
DeployPrecision = Annotated[Literal["fp32", "int8", "auto"], any_case]
Fit = Annotated[Literal["squeeze", "pad", "crop"], any_case]
Effort = Annotated[Literal["low", "normal", "high"], any_case]
Pooling = Literal["mean", "whole", "peaks", "part", "closer"]
ZipEncoding = Annotated[str, BeforeValidator(_encoding)]
RefusedPercent = Annotated[float, Field(ge=0, le=50)]
ErrorPercent = Annotated[float, BeforeValidator(_error_percent)]
MaxError = Annotated[float | Literal["none"], BeforeValidator(_error_percent_or_none)]
KeptModels = Annotated[int, Field(ge=1)]
DeletedPhotos = Annotated[Literal["forget", "keep"], any_case]
AbsolutePath = Annotated[Path, AfterValidator(absolute)]
Region = Annotated[tuple[float, float, float, float], BeforeValidator(_region)]
BitDepth = Annotated[int | Literal["auto"], BeforeValidator(_bit_depth)]
Pairs = Annotated[dict[str, Any], BeforeValidator(_pairs)]
IncrementsText = Annotated[str, _parsed_by(Increments.parse)]
JointUpdatesText = Annotated[str, _parsed_by(JointUpdates.parse)]
