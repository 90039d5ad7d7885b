"""Prints the tables of comparisons and plans."""

from rich.console import Console
from rich.table import Table as RichTable

from recil.analysis.tables import Table
from recil.terminal.console import console, table_lines

_WIDTH_IN_A_FILE = 200


def print_table(table: Table) -> None:
    """In a narrow terminal a cell folds, so that no figure is cut short."""
    drawn = RichTable(box=table_lines())
    for index, heading in enumerate(table.headings):
        drawn.add_column(heading, justify="right" if index else "left", overflow="fold")
    for row in table.rows:
        drawn.add_row(*row)
    width = console.width if console.is_terminal else _WIDTH_IN_A_FILE
    Console(width=width, markup=False, highlight=False, emoji=False).print(drawn)
