"""Errors that the user can fix, each with a cause and a remedy, and helpers to word them."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from difflib import get_close_matches
from importlib.util import find_spec
from pathlib import Path

# How torch, CUDA, cuDNN, cuBLAS and the CPU's allocator say that memory has run out.
_OUT_OF_MEMORY = ("OutOfMemoryError", "out of memory", "_ALLOC_FAILED", "can't allocate memory")

# The packages that recil depends on, but its small distribution recil-station does not.
_NOT_IN_STATION = (
    "alembic",
    "docker",
    "fvcore",
    "huggingface_hub",
    "matplotlib",
    "mlflow",
    "pandas",
    "sklearn",
    "sqlalchemy",
    "timm",
    "torch",
    "torchvision",
    "transformers",
)
_EXTRA_OF_PACKAGE = {"trustme": "simulator"}


class RecilError(Exception):
    """An error that stops recil. The command prints it without a traceback.

    Attributes:
        cause: A sentence that says what is wrong.
        remedy: A sentence that says what to do about it.
        exit_status: The status with which the command then exits.
    """

    exit_status = 1

    def __init__(self, cause: str, remedy: str) -> None:
        super().__init__(cause, remedy)
        self.cause = cause
        self.remedy = remedy

    def __str__(self) -> str:
        return f"{self.cause}\n{self.remedy}"


class InputError(RecilError):
    """The settings, the data or the machine do not allow what was asked.

    It has the `cause` and `remedy` of every `RecilError`.
    """

    exit_status = 2


@contextmanager
def writing_to(folder: Path) -> Iterator[None]:
    """Turn an `OSError` in the block, such as a full or read-only disk, into a `RecilError`."""
    try:
        yield
    except OSError as error:
        raise RecilError(
            f"Cannot write to {folder}: {reason_for(error)}.",
            "Make room on that disk, and check that you may write there.",
        ) from None


@contextmanager
def explaining_memory() -> Iterator[None]:
    """Turn a lack of memory in the block into an error that names the settings to lower."""
    try:
        yield
    except MemoryError:
        raise RecilError(
            "The machine ran out of memory.", "End other programs on it, or use a larger one."
        ) from None
    except RuntimeError as error:
        if not any(words in repr(error) for words in _OUT_OF_MEMORY):
            raise
        place = "The machine" if "DefaultCPUAllocator" in str(error) else "The GPU"
        raise RecilError(
            f"{place} ran out of memory.",
            "End other programs on it and try again. Or start a run with a lower --batch-size, "
            "--image-size or --cache-mb, or with a smaller --backbone.",
        ) from None


@contextmanager
def explaining_missing_packages() -> Iterator[None]:
    """Turn a failed import of an optional package into an error that says how to install it."""
    try:
        yield
    except ModuleNotFoundError as error:
        package = str(error.name).partition(".")[0]
        if package in _EXTRA_OF_PACKAGE:
            raise InputError(
                f"This needs {package}, which is not installed.",
                f"In recil's clone, run: pip install '.[{_EXTRA_OF_PACKAGE[package]}]'",
            ) from None
        if package in _NOT_IN_STATION:
            raise missing_package_error(package) from None
        raise


def missing_package_error(package: str) -> InputError:
    """Return the error for a command that needs a package which recil-station leaves out."""
    return InputError(
        f"This needs {package}, which recil-station leaves out. A station can serve, predict, "
        "evaluate, track, and update or roll back a run of `recil learn`.",
        "Do it on a machine that has the whole of recil: pip install recil",
    )


def can_plot() -> bool:
    """Return whether matplotlib is installed, without importing it."""
    return find_spec("matplotlib") is not None


def reason_for(error: BaseException) -> str:
    """Return another library's error message as one line."""
    message = str(error)
    if isinstance(error, OSError) and error.strerror:
        message = error.strerror  # without the error's number and the file's name
    first_line = message.strip().partition("\n")[0]
    return first_line or type(error).__name__


def suggest(mistyped: str, known: Iterable[str], otherwise: str | None = None) -> str:
    """Return a remedy for an unknown name: the closest match, else `otherwise`, else all names."""
    names = list(known)
    if closest := get_close_matches(mistyped, names, n=1, cutoff=0.7):
        return f"Did you mean {closest[0]}?"
    return otherwise or f"Choose from: {', '.join(names)}."


def list_some(names: Sequence[str], most: int = 5) -> str:
    """Join the first `most` names with commas, and say how many more there are."""
    text = ", ".join(names[:most])
    if len(names) > most:
        text += f" and {len(names) - most} more"
    return text
