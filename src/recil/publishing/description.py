"""Sets an MLflow run's description, unless the user has written one."""

import hashlib
import re
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Run as MlflowRun

_DESCRIPTION_TAG = "mlflow.note.content"
_OURS_TAG = "recil.description_sha256"
_LONGEST_TEXT = 2500  # escaping can double it, and a tag holds 5,000 characters


def describe(client: "MlflowClient", published: "MlflowRun", text: str) -> None:
    tags = published.data.tags
    if (present := tags.get(_DESCRIPTION_TAG)) and _digest(present) != tags.get(_OURS_TAG):
        return
    # MLflow shows a description as Markdown, and the text may have users' names in it.
    markdown = re.sub(r"[\\`*_\[\]#|~!]", r"\\\g<0>", text[:_LONGEST_TEXT])
    markdown = markdown.replace("&", "&amp;").replace("<", "&lt;")[: 2 * _LONGEST_TEXT]
    client.set_tag(published.info.run_id, _DESCRIPTION_TAG, markdown)
    client.set_tag(published.info.run_id, _OURS_TAG, _digest(markdown))


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]
