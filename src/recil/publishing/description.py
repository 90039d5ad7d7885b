"""Sets an MLflow run's description, unless the user has written one."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from recil.publishing.owned import digest_of, is_users
from recil.reports.tables import Table

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Run as MlflowRun

_DESCRIPTION_TAG = "mlflow.note.content"
_DIGEST_TAG = "recil.description_sha256"
LONGEST_TAG = 5000  # characters


def set_description(client: "MlflowClient", mlflow_run: "MlflowRun", blocks: Sequence[str]) -> None:
    """Describe a run by as many of the blocks of Markdown as fit."""
    tags = mlflow_run.data.tags
    if is_users(tags.get(_DESCRIPTION_TAG), tags.get(_DIGEST_TAG)):
        return

    markdown = blocks[0][:LONGEST_TAG]
    for block in blocks[1:]:
        if len(longer := f"{markdown}\n\n{block}") <= LONGEST_TAG:
            markdown = longer
    client.set_tag(mlflow_run.info.run_id, _DESCRIPTION_TAG, markdown)
    client.set_tag(mlflow_run.info.run_id, _DIGEST_TAG, digest_of(markdown))


def as_markdown(text: str) -> str:
    """Return Markdown that shows `text` as it is. It may contain users' class names."""
    escaped = re.sub(r"[\\`*_\[\]#|~!]", r"\\\g<0>", text)
    return escaped.replace("&", "&amp;").replace("<", "&lt;")


def markdown_table(table: Table) -> str:
    def line(cells: Sequence[str]) -> str:
        return f"| {' | '.join(map(as_markdown, cells))} |"

    rule = line(["---"] * len(table.headings))
    return "\n".join([line(table.headings), rule, *map(line, table.first_lines().rows)])
