"""Shows a function's `**options` one by one in `help()` and in notebooks."""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar, get_args

from pydantic import BaseModel

Function = TypeVar("Function", bound=Callable[..., Any])


def takes_options(*models: type[BaseModel]) -> Callable[[Function], Function]:
    """Return a decorator for a function whose last parameter is `**options: Unpack[SomeOptions]`.

    It lists each key of that TypedDict as a keyword parameter in the function's signature, and adds
    the description that one of the settings `models` has for it to the docstring.
    """
    descriptions = {}
    for model in models:
        for name, field in model.model_fields.items():
            descriptions[name] = field.description

    def decorate(function: Function) -> Function:
        signature = inspect.signature(function)
        *parameters, options = signature.parameters.values()
        (typed_dict,) = get_args(options.annotation)

        doc_lines = [
            inspect.getdoc(function) or "",
            "",
            "Options, where None takes the command's default:",
        ]
        for name, annotation in typed_dict.__annotations__.items():
            parameter = inspect.Parameter(
                name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
            )
            parameters.append(parameter)
            if name in descriptions:
                doc_lines.append(f"    {name}: {descriptions[name]}")

        function.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
        function.__doc__ = "\n".join(doc_lines)
        return function

    return decorate
