"""The commands that make and change a run: `run`, `learn`, `resume`, `update` and `rollback`."""

from typing import Any, get_args

import click

import recil
from recil.cli.parsing import CONFIG, RUN, TEXT, command, completing, options_of, switch
from recil.config.commands import RollbackSettings, UpdateSettings
from recil.config.presets import LEARN_DEFAULTS
from recil.config.settings import ResumeSettings, RunRequest
from recil.config.values import Experiment
from recil.errors import InputError

_NAMES = get_args(Experiment)
EXPERIMENT = click.Argument(
    ["experiment"], metavar="|".join(_NAMES), shell_complete=completing(_NAMES)
)


@command(
    EXPERIMENT,
    CONFIG,
    *options_of(RunRequest),
    example="recil run custom --data photos --increments 10,5... --method der",
)
def run(**options: Any) -> None:
    """Run an experiment, and record each task's accuracy and cost.

    The paper's experiments have constant increments (exp1), variable ones (exp2), one context
    (exp3) or six months of parts (exp4). With custom you choose the increments.
    """
    outcome = recil.run(**options)
    from recil.reports.terminal.run import print_outcome

    print_outcome(outcome)


@command(
    click.Argument(["photos"], required=False, metavar="[DATA]", type=TEXT),
    CONFIG,
    *options_of(RunRequest, defaults={**LEARN_DEFAULTS, "data": None, "effort": "normal"}),
    example="recil learn photos --out line1",
)
def learn(photos: str | None, data: str | None, **options: Any) -> None:
    """Learn a model from your photos, in the recommended way.

    DATA is a folder or zip with a folder for each class. --data can name it instead.
    """
    if photos and data:
        raise InputError(f"The data is named twice: {photos} and {data}.", "Leave --data out.")
    outcome = recil.learn(photos or data, **options)
    from recil.reports.terminal.run import print_forecast, print_model
    from recil.runs.forecast import Forecast

    if isinstance(outcome, Forecast):
        print_forecast(outcome)
    else:
        print_model(outcome)


@command(RUN, *options_of(ResumeSettings), example="recil resume line1 --data /mnt/photos")
def resume(**options: Any) -> None:
    """Go on with a run after its last finished task.

    RUN is a run's folder, or its MLflow run id. It keeps its folder and its MLflow run.
    """
    run = recil.resume(**options)
    from recil.reports.terminal.run import print_run

    print_run(run)


@command(RUN, *options_of(UpdateSettings), example="recil update line1")
def update(**options: Any) -> int:
    """Learn what has been added to a run's data, and unlearn what has gone.

    RUN is a run's folder, or its MLflow run id. The exit status is 1 while the run's last model is
    held back.
    """
    done = recil.update(**options)
    if done.forecast or done.has_task:
        from recil.reports.terminal.run import print_forecast, print_model

        if done.forecast:
            print_forecast(done.forecast)
        else:
            print_model(done.run)
    return 1 if done.is_held_back else 0


@command(
    RUN,
    *options_of(RollbackSettings),
    switch("list", "only show the models that the run has kept"),
    example="recil rollback line1 --to 3",
)
def rollback(run: str, to: str | None, **switches: bool | None) -> None:
    """Deploy an earlier task's model, until the photos change.

    RUN is a run's folder, or its MLflow run id. The later tasks stay in the run.
    """
    if switches["list"]:
        from recil.reports.terminal.run import print_versions
        from recil.runs.tracking.lookup import find_run

        print_versions(find_run(run))
    else:
        recil.rollback(run, to=to)  # type: ignore[arg-type]
