"""Makes a retraining plan from stored runs, and writes its page, table and figure."""

from collections.abc import Sequence
from pathlib import Path

from recil.config.comparison import PlanSettings
from recil.errors import InputError, list_some, writing_to
from recil.reports.compare.bill import yearly_bill
from recil.reports.compare.caveats import (
    cost_caveats,
    evidence_caveats,
    flag_caveats,
    main_caveat,
    training_photos_caveats,
)
from recil.reports.compare.comparison import differing_tasks, rankable_runs, tasks_differ_message
from recil.reports.compare.cost_choice import choose_cost
from recil.reports.compare.costs import ENERGY
from recil.reports.compare.decision import Decision
from recil.reports.compare.evidence import RunEvidence, read_evidence
from recil.reports.compare.groups import RunGroup, group_runs
from recil.reports.outputs import claim_for_output
from recil.reports.page import data_url, write_page
from recil.reports.plan import tables, wording
from recil.reports.plan.choice import RetrainingPlan, choose_plan
from recil.reports.plan.figures import draw_plan
from recil.reports.plan.segments import segments_of
from recil.reports.plot_style import save
from recil.reports.tables import write_csv
from recil.runs.folder import Run
from recil.runs.results import Results
from recil.runs.tracking.collect import collect_runs

PLAN_PAGE = "plan.html"
_CSV = "plan.csv"
_PNG = "plan.png"
_PDF = "plan.pdf"


def plan_from_runs(names: Sequence[str | Path], settings: PlanSettings) -> RetrainingPlan:
    """Return the plan for the named runs, and write it to `settings.out` if that is given.

    Args:
        names: Run folders, MLflow run ids or MLflow experiments.
        settings: The target, the cost to minimise, and the prices.
    """
    if not (settings.min_accuracy or settings.budget_kwh):
        raise InputError("A plan needs a target.", "Give --min-accuracy, --budget-kwh or both.")
    if settings.budget_kwh and settings.cost in ("time", "flops"):
        raise InputError(f"A budget in kWh cannot limit {settings.cost}.", "Leave --cost out.")

    plan = make_plan(collect_runs(names), settings)
    if settings.out:
        _write_plan(plan, settings.out)
    return plan


def make_plan(runs: Sequence[Run], settings: PlanSettings) -> RetrainingPlan:
    """Return the best schedules that the runs support, with the caveats. This writes no file."""
    tracked_names = [run.results.name for run in runs if run.results.is_tracked]
    runs = [run for run in runs if not run.results.is_tracked]
    if not runs:
        raise InputError(
            "A plan needs runs that recil has trained, and these were only tracked.",
            "`recil compare` takes them.",
        )
    runs, left_out_caveats = rankable_runs(runs)
    if tracked_names:
        left_out_caveats.append(f"Left out, as only tracked: {list_some(tracked_names)}.")
    evidence = read_evidence(runs)
    finished = [run.results for run in evidence if run.results.is_complete]
    cost_settings = settings
    if settings.budget_kwh:  # so that `auto` cannot fall back on FLOPs
        cost_settings = settings.model_copy(update={"cost": "energy"})
    cost_choice = choose_cost(finished, _accurate_enough(evidence, settings), cost_settings)

    groups, unusable_names = _usable_groups(evidence)
    if task_differences := differing_tasks(groups):
        raise InputError(
            tasks_differ_message(task_differences),
            "Name only runs with the same sequence of tasks on the same data set.",
        )
    all_segments = [segments_of(group, cost_choice.cost) for group in groups]

    caveats = [
        *wording.coverage_caveats(all_segments),
        *cost_caveats(finished, cost_choice, settings),
        *wording.unfinished_settings_caveats(unusable_names),
        *evidence_caveats(evidence),
        *training_photos_caveats(groups),
        *left_out_caveats,
        *flag_caveats([run for group in groups for run in group.runs]),
    ]
    return choose_plan(all_segments, cost_choice.cost, settings, caveats)


def _accurate_enough(runs: Sequence[RunEvidence], settings: PlanSettings) -> list[RunGroup]:
    """Return the settings and schedules whose finished runs have met the target at every task."""
    groups = group_runs([run for run in runs if run.results.is_complete])
    target = settings.min_accuracy or 0
    return [
        group
        for group in groups
        if all(point.mean >= target for point in group.series(group.accuracy_key))
    ]


def _usable_groups(runs: Sequence[RunEvidence]) -> tuple[list[RunGroup], list[str]]:
    """Group runs by all settings but their schedule.

    Returns:
        The groups that have a finished run, and the names of the other groups' runs.
    """
    groups = group_runs(runs, ignoring=["joint_update"])
    unusable_names = []
    for group in groups:
        if not any(run.is_complete for run in group.runs):
            unusable_names += [run.name for run in group.runs]
    if unusable_names:  # grouped again, so that the labels tell only the usable ones apart
        usable = [run for run in runs if run.results.name not in unusable_names]
        groups = group_runs(usable, ignoring=["joint_update"])
    return groups, unusable_names


def decision_for_plan(plan: RetrainingPlan) -> Decision:
    """Return the yearly bill, the retraining and the risks of the recommended schedule."""
    schedule = plan.recommended
    group = schedule.group
    finished = [run for run in group.evidence if run.results.is_complete]
    finished_results = [run.results for run in finished]

    task_kwh = None
    if all(ENERGY.total(results) is not None for results in finished_results):
        task_kwh = schedule.by_task(segments_of(group, ENERGY).cost).tolist()
    bill = yearly_bill(finished_results, task_kwh, schedule.accuracies[-1], plan.settings)

    # The last model depends only on the last joint task, so these runs end with the plan's model.
    with_same_model = [run for run in finished if _last_start(run.results) == schedule.starts[-1]]
    return Decision(
        bill=bill,
        retraining=wording.describe_schedule(schedule),
        example_run=with_same_model[0] if with_same_model else finished[0],
        caveat=main_caveat(group, wording.accuracy_warnings(plan), plan.caveats),
    )


def _last_start(run: Results) -> int:
    return max(task.task for task in run.tasks if task.kind == "joint")


def _write_plan(plan: RetrainingPlan, folder: Path) -> None:
    claim_for_output(folder, [PLAN_PAGE, _CSV, _PNG, _PDF])
    with writing_to(folder):
        write_csv(folder / _CSV, wording.plan_records(plan))
        figure = draw_plan(plan)
        save(figure, folder / _PNG)
        save(figure, folder / _PDF)
        _write_page(plan, folder)


def _write_page(plan: RetrainingPlan, folder: Path) -> None:
    """Write the page, which embeds the PNG file in `folder`."""
    schedules = wording.best_schedules(plan)
    decision = decision_for_plan(plan)
    caveats = [*wording.accuracy_warnings(plan), *plan.caveats]
    write_page(
        folder / PLAN_PAGE,
        "plan.html",
        verdict=wording.verdict(plan),
        decision=decision,
        caveats=[caveat for caveat in caveats if caveat != decision.caveat],  # shown at the top
        best_schedules=tables.best_schedules_table(plan) if schedules else None,
        tasks=tables.tasks_table(plan) if schedules else None,
        commands={heading: schedule.command for heading, schedule in schedules.items()},
        figure=data_url((folder / _PNG).read_bytes(), "png"),
        front=tables.front_table(plan),
        notes=wording.notes(plan),
        rules=wording.PLAN_RULES,
    )
