"""Class-incremental learning experiments that record what each task costs."""

from typing import TYPE_CHECKING, Any

from recil.errors import InputError, RecilError

if TYPE_CHECKING:
    from recil.runs.folder import Run

__version__ = "0.1.0"
__all__ = ["InputError", "RecilError", "__version__", "run"]


def run(experiment: str, **options: Any) -> "Run":
    """Run `exp1` to `exp4` or `custom`, as `recil run` does, and return the finished run.

    The options are the command's, with underscores:

        run = recil.run("custom", data="photos", increments=[10, 5, 5], epoch_scale=0.2)
        run.results.summary["summary/accuracy_avg"]

    Raises `InputError`, before anything is measured, if the run cannot work as asked.
    """
    # Imported late, and in two steps: a mistyped setting is refused without waiting for torch.
    from recil.config.resolve import resolve_settings

    settings = resolve_settings(experiment, options)

    from recil.pipeline.run import run_experiment

    return run_experiment(settings)
