"""The `recil contexts` command."""

from typing import Any

from recil.cli.parsing import CONFIG, command, options_of
from recil.config.settings import Settings


@command(
    CONFIG,
    *options_of(
        Settings,
        without=("context", "train_context", "sequence", "dry_run"),
        defaults={"method": "joint"},
    ),
    example="recil contexts --data photos --context-map 'lab=cam1_*,line=cam2_*'",
)
def contexts(**options: Any) -> None:
    """Train on each context in turn, and validate on all, as in the paper's Table 2.

    --out is the folder for all the runs.
    """
    from recil.workflows.contexts.contexts import study_contexts
    from recil.workflows.contexts.terminal import print_context_matrix

    print_context_matrix(study_contexts(options))
