"""Training works where MLflow is not installed."""

from collections.abc import Callable
from importlib.util import find_spec
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from recil.tracking.store import Store


def connect_if_installed(warn: Callable[[str], None]) -> "Store | None":
    if find_spec("mlflow") is None:
        warn("MLflow is not installed, so the results go to the folder only")
        return None
    from recil.tracking.store import connect

    return connect()
