"""Prints a plan."""

from recil.support.console import print_table, say
from recil.support.logs import log
from recil.workflows.plan import wording
from recil.workflows.plan.choice import RetrainingPlan
from recil.workflows.plan.plan import PAGE, decide


def print_plan(plan: RetrainingPlan) -> None:
    say("\n".join(wording.verdict(plan) + wording.warnings(plan)))
    for caveat in plan.caveats:
        log.warning(caveat)
    say(f"{decide(plan).yearly}\n")
    if answers := wording.answers(plan):
        print_table(wording.answers_table(plan))
        say("\nAccuracy, task by task")
        print_table(wording.tasks_table(plan))
    say("\nAlternatives on the Pareto front: what it costs to raise the worst task's accuracy")
    print_table(wording.front_table(plan))
    for heading, schedule in answers.items():
        say(f"\n{heading}:\n{schedule.command}")
    say("\n" + "\n".join(wording.notes(plan)))
    if plan.settings.out:
        say(f"The page (its table and figure are in the same folder): {plan.settings.out / PAGE}")
