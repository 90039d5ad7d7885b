"""States the rules by which `compare` and `plan` choose, for their pages."""

from recil.reports.compare.comparison import WIDEST_TIE_POINTS
from recil.reports.compare.costs import FLAGGED_NOISE_SHARE, NOISE_SHARE
from recil.reports.compare.networks import SAME_FLOPS_SHARE

_ON_COST = [
    "The cost is net energy if all runs have one source of it, and their power rose above idle. "
    "Otherwise it is FLOPs. `--cost` overrides that.",
    f"Two costs tie within their noise: {NOISE_SHARE:.0%} of each metered window, "
    f"{FLAGGED_NOISE_SHARE:.0%} of a flagged one, or the idle power's noise if that is more. "
    "FLOPs have no noise.",
    f"Models of one backbone, size and precision whose FLOPs agree within {SAME_FLOPS_SHARE:.0%} "
    "get one energy of use, from all their windows. Only their training tells their costs apart.",
    "Settings of one method and network that train with as many FLOPs, in the same way, cost "
    "the same, whatever was measured.",
    "A method whose model does not depend on the order of the classes is never told to retrain.",
]


def comparison_rules() -> list[str]:
    return [
        "The settings are ordered by their accuracy, averaged over the tasks and the seeds.",
        "A setting ties with the first unless the gap exceeds what chance gives 1 time in 20, "
        "judged by their answers on the same photos and by their seeds. A gap of over "
        f"{WIDEST_TIE_POINTS} points is never a tie.",
        "The choice is the cheapest of those that tie. All that cost the same are named, the most "
        "accurate first. The spread over seeds adds to a cost's noise.",
        *_ON_COST,
        "The idle workstation and wrong answers are on the bill, but do not decide the choice.",
    ]


def plan_rules() -> list[str]:
    return [
        "With `--min-accuracy`, the plan is the cheapest that reaches it at every task. Of "
        "settings that cost the same, it takes the most accurate.",
        "With only `--budget-kwh`, it is the one within the budget whose worst task is best.",
        *_ON_COST,
    ]
