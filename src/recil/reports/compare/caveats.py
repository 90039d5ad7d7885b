"""The reasons to doubt a comparison or a plan. Each function checks for one, and words it."""

from collections.abc import Sequence

from recil import metric
from recil.config.comparison import CostSettings
from recil.errors import list_some
from recil.reports.compare.cost_choice import CostChoice
from recil.reports.compare.costs import Cost, energy_meaning, machines
from recil.reports.compare.evidence import TRAINING, RunEvidence
from recil.reports.compare.groups import RunGroup, differ_in_photos
from recil.reports.wording import coverage_warning, optimism_warning, photo_noun
from recil.runs.results import Results

SYNTHETIC = "The data is synthetic, so this says nothing about real photos."
_MAX_FLAGS_SHOWN = 3
_UNLOGGED_FIGURES = {
    metric.evidence_keys(metric.ACCURACY_TOP1)[0]: (
        "the number of scored images, so a small gap in accuracy may be chance"
    ),
    metric.DATA_CLASSES: "the classes of each task",
    metric.FLOPS_TRAIN: "training FLOPs",
    metric.MODEL_ONNX_MB: "a model, and so its size and its FLOPs",
}


def main_caveat(
    group: RunGroup, accuracy_caveats: Sequence[str], other_caveats: Sequence[str]
) -> str:
    """Return the caveat that matters most. Doubts about accuracy come before those about cost."""
    if any(run.synthetic_data for run in group.runs):
        return SYNTHETIC

    by_importance = [
        too_high_warning([group]),
        untested_warning(group),
        *accuracy_caveats,
        _unmeasured_warning(group.runs),
        *other_caveats,
    ]
    for caveat in by_importance:
        if caveat:
            return caveat
    return (
        f"These figures hold for photos like the {photo_noun(group.accuracy_key)}s. After a change "
        "of camera, light or background, check the model with `recil evaluate`."
    )


def too_high_warning(groups: Sequence[RunGroup]) -> str | None:
    """Return why the groups' accuracy may be too high, with the remedy, or else None."""
    for group in groups:
        for run in group.runs:
            if run.tasks and (warning := optimism_warning(run.tasks[-1], group.accuracy_key)):
                return warning
    return None


def untested_warning(group: RunGroup) -> str | None:
    """Return a warning if the photos that the group is scored on lack some of its classes."""
    for run in group.runs:
        if run.tasks and (warning := coverage_warning(run.tasks[-1], group.accuracy_key)):
            return warning
    return None


def _unmeasured_warning(runs: Sequence[Results]) -> str | None:
    if not any(run.energy_source in ("estimate", "simulated") for run in runs):
        return None
    return f"Energy is {energy_meaning(runs)}. For a real bill, give --meter a plug's address."


def cost_caveats(runs: Sequence[Results], choice: CostChoice, settings: CostSettings) -> list[str]:
    """Return the doubts about ranking the runs by the chosen cost."""
    cost, energy_problem = choice
    caveats = []
    if energy_problem and cost.name != "energy":
        caveats.append(f"The runs are ranked by {cost.title} instead of energy: {energy_problem}.")
    elif energy_problem:
        caveats.append(f"Energy is ranked as asked, but is not comparable: {energy_problem}.")
    if settings.predictions_per_day and not cost.predictions_per_task:
        caveats.append("The ranking by training time ignores --predictions-per-day.")

    for condition, values in _conditions(runs, cost).items():
        if len(values) > 1:
            caveats.append(
                f"The runs had different {condition} ({list_some(sorted(values))}), "
                f"so a difference in {cost.title} may be due to the {condition}."
            )
    return caveats


def _conditions(runs: Sequence[Results], cost: Cost) -> dict[str, set[str]]:
    """Return the values that the runs had of each condition that can affect `cost`."""
    engines = {run.settings["engine"] for run in runs if run.kind == "experiment"}
    conditions = {"engines": engines}
    if cost.name == "flops":
        return conditions

    conditions["settings of TF32"] = _recorded_values(runs, "tf32", "{}")
    conditions["machines"] = machines(runs)
    conditions["CPU governors"] = _recorded_values(runs, "cpu_governor", "{}")
    conditions["GPU power limits"] = _recorded_values(runs, "gpu_power_limit_w", "{:g} W")
    if cost.name == "energy":
        origins = [task.energy for run in runs for task in run.tasks if task.energy]
        sources = {origin.source for origin in origins}
        if len(conditions["machines"]) == 1 and len(sources) == 1:  # else other meters are no news
            conditions["meters"] = {origin.meter for origin in origins}
    return conditions


def _recorded_values(runs: Sequence[Results], key: str, template: str) -> set[str]:
    return {template.format(run.environment[key]) for run in runs if key in run.environment}


def tracked_caveats(groups: Sequence[RunGroup]) -> list[str]:
    """Return what recil cannot know about the runs that the user's own code has trained."""
    tracked = [group for group in groups if group.is_tracked]
    if not tracked:
        return []
    caveats = [
        f"recil has only metered {list_some([group.name for group in tracked])}. It cannot check "
        "the logged accuracy, that the images and the class order are those of the other runs, "
        "or what the windows hold besides training."
    ]

    def is_missing(key: str, group: RunGroup) -> bool:
        return any(key not in task.metrics for run in group.runs for task in run.tasks)

    for key, consequence in _UNLOGGED_FIGURES.items():
        if names := [group.name for group in tracked if is_missing(key, group)]:
            caveats.append(f"Not logged for {list_some(names)}: {consequence}.")
    return caveats


def evidence_caveats(runs: Sequence[RunEvidence]) -> list[str]:
    """Return caveats about test photos or stored answers that only some of the runs have."""
    caveats = []
    tasks = [task for run in runs for task in run.results.tasks]
    tested_count = sum(metric.ACCURACY_TEST in task.metrics for task in tasks)
    if 0 < tested_count < len(tasks):
        caveats.append(
            f"Only {tested_count} of the {len(tasks)} tasks have test photos, so the validation "
            "photos are used. Give every run the same --test, with photos of all its classes."
        )
    if any(run.split and run.results.tasks and run.contributions is None for run in runs):
        caveats.append(
            "Some runs stored no answer for each photo. Their intervals do not allow for bursts, "
            "and they are compared without pairing."
        )
    return caveats


def training_photos_caveats(groups: Sequence[RunGroup]) -> list[str]:
    """Return a caveat if groups that have the same tasks were trained on different photos."""
    if not differ_in_photos(groups, TRAINING):
        return []
    return ["The runs were trained on different photos, so a gap may be due to the photos."]


def unfinished_caveats(runs: Sequence[Results]) -> list[str]:
    names = [run.name for run in runs if not run.is_complete]
    if not names:
        return []
    return [f"Left out, as unfinished: {list_some(names)}."]


def diagnosis_caveats(groups: Sequence[RunGroup]) -> list[str]:
    labels = [group.label for group in groups if group.symptoms]
    if not labels:
        return []
    return [
        "Undertrained or biased in some tasks, so other settings may rank higher: "
        f"{list_some(labels)}. Each run's results.json has the diagnosis."
    ]


def flag_caveats(runs: Sequence[Results]) -> list[str]:
    """Return a caveat for each of the first few flags, with the number of tasks that have it."""
    tasks = [task for run in runs for task in run.tasks]
    flags = list(dict.fromkeys(flag for task in tasks for flag in task.flags))
    caveats = []
    for flag in flags[:_MAX_FLAGS_SHOWN]:
        flagged_count = sum(flag in task.flags for task in tasks)
        full_stop = "" if flag.endswith("?") else "."
        caveats.append(f"Flagged in {flagged_count} of {len(tasks)} tasks: {flag}{full_stop}")
    if len(flags) > _MAX_FLAGS_SHOWN:
        caveats.append("There are other flags too.")
    return caveats
