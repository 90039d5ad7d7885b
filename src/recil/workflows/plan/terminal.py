"""Prints a plan."""

from recil.planning import wording
from recil.planning.command import command_for
from recil.planning.plan import Plan
from recil.terminal.console import say, warn
from recil.terminal.tables import print_table


def print_plan(plan: Plan) -> None:
    say("\n".join(wording.verdict(plan)) + "\n")
    if answers := wording.answers(plan):
        print_table(wording.answers_table(plan))
        say("\nAccuracy, task by task")
        print_table(wording.tasks_table(plan))
    say("\nThe front of alternatives: what a higher lowest accuracy costs")
    print_table(wording.front_table(plan))
    for heading, schedule in answers.items():
        say(f"\n{heading}:\n{command_for(schedule)}")
    say("\n" + "\n".join(wording.notes(plan)))
    for caveat in plan.caveats:
        warn(caveat)
