"""Prints results to the standard output."""

from rich.console import Console
from rich.table import Table as RichTable

from recil.reports.tables import Table

# Markup is off, so that a class called [red] stays text.
console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)

_WIDTH_IN_A_FILE = 200


def say(text: str) -> None:
    console.print(text)


def print_table(table: Table, text_columns: int = 1) -> None:
    """Print a table with its first `text_columns` aligned left. Cells wrap in a narrow terminal."""
    rich_table = RichTable(box=None, pad_edge=False, show_header=any(table.headings))
    for index, heading in enumerate(table.headings):
        is_text = index < text_columns
        rich_table.add_column(heading, justify="left" if is_text else "right", overflow="fold")
    for row in table.rows:
        rich_table.add_row(*row)

    # The shared console's soft wrapping would keep the cells from wrapping.
    width = console.width if console.is_terminal else _WIDTH_IN_A_FILE
    plain = Console(stderr=console.stderr, width=width, markup=False, highlight=False, emoji=False)
    with plain.capture() as capture:
        plain.print(rich_table)
    for line in capture.get().splitlines():
        print(line.rstrip(), file=plain.file)
