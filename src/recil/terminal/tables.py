"""Prints a table of text."""

from rich.console import Console
from rich.table import Table as RichTable

from recil.analysis.tables import Table
from recil.terminal.console import console, table_lines

_WIDTH_IN_A_FILE = 200


def print_table(table: Table, names: int = 1) -> None:
    """The first `names` columns hold text. In a narrow terminal a cell folds, and is never cut."""
    drawn = RichTable(box=table_lines())
    for index, heading in enumerate(table.headings):
        drawn.add_column(heading, justify="left" if index < names else "right", overflow="fold")
    for row in table.rows:
        drawn.add_row(*row)
    width = console.width if console.is_terminal else _WIDTH_IN_A_FILE
    Console(width=width, markup=False, highlight=False, emoji=False).print(drawn)
