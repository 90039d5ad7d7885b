"""The commands that compare runs: `sweep`, `study`, `compare`, `plan` and `contexts`.

Each imports what it prints with only when it runs, so that `--help` loads no torch or matplotlib.
"""

from collections.abc import Sequence
from typing import Any

import click

import recil
from recil.cli.parsing import CONFIG, RUNS, Option, command, options_of
from recil.config.comparison import (
    SETTINGS_SET_BY_STUDY,
    CompareSettings,
    PlanSettings,
    SweepSettings,
)
from recil.config.paths import comma_separated
from recil.config.settings import RunRequest
from recil.files import absolute


@command(
    click.Argument(["typed_experiment"], required=False, metavar="[EXPERIMENT]"),
    Option("experiment", "as `mlflow run -P` passes it on", hidden=True),
    Option(
        "grid",
        "values of any setting, a method's own too, such as joint_update=none,[13,20]",
        metavar="NAME=A,B,...",
        multiple=True,
    ),
    CONFIG,
    *options_of(RunRequest, without=SweepSettings.model_fields),
    *options_of(SweepSettings),
    example="recil sweep exp4 --data photos --method podnet,der --seed 1,2,3 --out study",
)
def sweep(typed_experiment: str | None, experiment: str | None, **options: Any) -> int:
    """Run a grid of settings, here or on a Ray cluster, and compare the runs.

    EXPERIMENT is exp1 to exp4, or custom. Commas give a setting several values. The exit status
    is 1 if a cell failed.
    """
    result = recil.sweep(typed_experiment or experiment, **options)

    from recil.reports.terminal.comparison import print_report
    from recil.reports.terminal.run import print_store
    from recil.reports.terminal.studies import print_sweep_forecast

    if result.forecasts:
        titles = {cell.name: cell.title for cell in result.cells}
        titled = [(titles[name], forecast) for name, forecast in result.forecasts.items()]
        print_sweep_forecast(titled, result.folder)
    if result.report:
        print_report(result.report)
        print_store(result.runs[0])
    return 1 if result.faults else 0


@command(
    CONFIG,
    *options_of(RunRequest, without=(*SweepSettings.model_fields, *SETTINGS_SET_BY_STUDY)),
    *options_of(SweepSettings),
    example="recil study --data photos --seed 1,2,3 --out study",
)
def study(**options: Any) -> int:
    """Run the paper's kinds of experiment on any photos, and test each of its findings.

    With --data invar100 it is the paper's full study. The exit status is 1 if a run failed.
    """
    from recil.reports.terminal.studies import print_study_forecast, print_verdicts

    result = recil.study(**options)
    if result.forecasts:
        print_study_forecast(list(result.forecasts.values()), result.folder)
    if result.reports:
        print_verdicts(result.findings, result.main_report, result.page)
    return 1 if result.faults else 0


@command(*RUNS, *options_of(CompareSettings), example="recil compare study --price-per-kwh 0.28")
def compare(names: Sequence[str], runs: str | None, **options: Any) -> None:
    """Compare runs, and write a report that says which setting to choose.

    RUN is a run's folder or MLflow id, a folder of runs, or an MLflow experiment's name or id.
    Without any, it takes the current experiment.
    """
    from recil.reports.terminal.comparison import print_report

    report = recil.compare(*names, *comma_separated(runs or ""), **options)
    print_report(report)


@command(*RUNS, *options_of(PlanSettings), example="recil plan study --min-accuracy 85")
def plan(names: Sequence[str], runs: str | None, out: str | None, **options: Any) -> int:
    """Find the method and the retraining schedule that meet a target.

    RUN is a run's folder or MLflow id, a folder of runs, or an MLflow experiment's name or id.
    Without any, it takes the current experiment. The exit status is 1 if no schedule meets it.
    """
    from recil.reports.plan.plan import PLAN_PAGE
    from recil.reports.terminal.comparison import print_plan
    from recil.runs.folder import default_folder, unique_name

    folder = absolute(out or default_folder(unique_name("plan"), "reports"))
    retraining_plan = recil.plan(*names, *comma_separated(runs or ""), out=folder, **options)
    print_plan(retraining_plan, folder / PLAN_PAGE)
    return 0 if retraining_plan.best else 1


@command(
    CONFIG,
    *options_of(
        RunRequest,
        without=("context", "train_context", "sequence", "dry_run"),
        defaults={"method": "joint"},
    ),
    example="recil contexts --data photos --context-map 'lab=cam1_*,line=cam2_*'",
)
def contexts(**options: Any) -> None:
    """Train on each context in turn, and validate on all, as in the paper's Table 2.

    --out is the folder for all the runs.
    """
    from recil.reports.terminal.studies import print_context_matrix
    from recil.studies.contexts import study_contexts

    matrix = study_contexts(options)
    print_context_matrix(matrix)
