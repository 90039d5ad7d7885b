"""The `recil cache` command."""

from recil.cli.parsing import Option, command


@command(
    Option("empty", "delete them all", type=bool, metavar="[true|false]"),
    example="recil cache --empty",
)
def cache(empty: bool | None) -> None:
    """Show the decoded photos that recil keeps, or delete them.

    A run decodes again whatever it lacks.
    """
    from recil.data.pixel_cap import empty_stores
    from recil.workflows.cache.terminal import print_stores

    if empty:
        empty_stores()
    print_stores()
