"""Sets an MLflow run's description, unless the user has written one."""

import hashlib
import re
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Run as MlflowRun

_DESCRIPTION_TAG = "mlflow.note.content"
# The digest of the description that recil wrote. Any other description is the user's.
_DIGEST_TAG = "recil.description_sha256"
LONGEST_TAG = 5000  # characters


def set_description(client: "MlflowClient", mlflow_run: "MlflowRun", text: str) -> None:
    tags = mlflow_run.data.tags
    present = tags.get(_DESCRIPTION_TAG)
    if present and _digest(present) != tags.get(_DIGEST_TAG):
        return

    escaped = _escape_markdown(text[: LONGEST_TAG // 2])  # escaping can double the length
    markdown = escaped[:LONGEST_TAG]
    client.set_tag(mlflow_run.info.run_id, _DESCRIPTION_TAG, markdown)
    client.set_tag(mlflow_run.info.run_id, _DIGEST_TAG, _digest(markdown))


def _escape_markdown(text: str) -> str:
    """MLflow shows a description as Markdown, and the text may contain users' class names."""
    escaped = re.sub(r"[\\`*_\[\]#|~!]", r"\\\g<0>", text)
    return escaped.replace("&", "&amp;").replace("<", "&lt;")


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]
