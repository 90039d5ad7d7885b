"""Shows a function's `**options` one by one in `help()` and in notebooks."""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar, get_args

from pydantic import BaseModel

Function = TypeVar("Function", bound=Callable[..., Any])


def takes_options(*models: type[BaseModel]) -> Callable[[Function], Function]:
    """Spell out `**options: Unpack[...]` in the signature, and add the models' descriptions."""
    fields = {name: field for model in models for name, field in model.model_fields.items()}

    def describe(function: Function) -> Function:
        signature = inspect.signature(function)
        *named, options = signature.parameters.values()
        types = get_args(options.annotation)[0].__annotations__
        named += [
            inspect.Parameter(name, options.KEYWORD_ONLY, default=None, annotation=annotation)
            for name, annotation in types.items()
        ]
        function.__signature__ = signature.replace(parameters=named)  # type: ignore[attr-defined]
        lines = [f"    {name}: {fields[name].description}" for name in types if name in fields]
        heading = "Options, where None takes the command's default:"
        function.__doc__ = "\n".join([inspect.getdoc(function) or "", "", heading, *lines])
        return function

    return describe
