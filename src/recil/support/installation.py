"""Tells the user which package to install for what this installation leaves out."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec

from recil.support.errors import InputError

_ONLY_IN_RECIL = {
    *("fvcore", "huggingface_hub", "matplotlib", "mlflow", "pandas", "sklearn", "timm", "torch"),
    *("torchvision", "transformers"),
}
_EXTRAS = {"trustme": "simulator"}


def can_plot() -> bool:
    return find_spec("matplotlib") is not None


@contextmanager
def explaining_missing_packages() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        if extra := _EXTRAS.get(package := str(error.name).partition(".")[0]):
            remedy = f"In recil's clone, run: pip install '.[{extra}]'"
            raise InputError(f"This needs {package}, which is not installed.", remedy) from None
        if package not in _ONLY_IN_RECIL:
            raise
        raise missing_package_error(package) from None


def missing_package_error(package: str) -> InputError:
    return InputError(
        f"This needs {package}, which recil-station leaves out. A station can serve, predict, "
        "evaluate, and update or roll back a run of `recil learn`.",
        "Do it on a machine that has the whole of recil: pip install recil",
    )
