"""Notices photos whose frames would mislead a model that has learned its padding with its parts."""

import math
import shlex
from collections.abc import Iterable
from contextlib import suppress

from recil.data.disturbances import Pixels, without_padding
from recil.data.framing import framing_of
from recil.data.pixel_store import open_store
from recil.errors import InputError
from recil.logs import log
from recil.runs.folder import Run
from recil.runs.split_file import read_split, source_of

_SAMPLED_PHOTOS = 50
_SAME_WITHIN = 0.1


def frame_shape(square: Pixels) -> float:
    """Return the width over the height of the photo in a padded square."""
    height, width, _ = without_padding(square).shape
    return width / height


def warn_of_other_frames(run: Run, shapes: Iterable[float]) -> None:
    """Warn if the deployed model minds frames. Only then are the `shapes` computed."""
    task, recipe = run.results.deployed_task, run.results.typed_settings
    if not (task and recipe.fit == "pad" and run.results.kind == "classifier"):
        return
    if task.recipe.get("ignore_frame") or not (shapes := list(shapes)):
        return
    with suppress(InputError):
        files, store = (
            [photo.file for photo in read_split(run).train],
            open_store(framing_of(recipe)),
        )
        found = store.find(
            source_of(run),
            files[:: 1 + len(files) // _SAMPLED_PHOTOS],
        )
        learned = {frame_shape(store.read(one.row)) for one in found.values()}
        others = [
            one
            for one in shapes
            if not any(math.isclose(one, own, rel_tol=_SAME_WITHIN) for own in learned)
        ]
        if learned and others:
            log.warning(
                f"photos have another frame shape than those learned ({len(others):,}), and this "
                "model may take the shape for the part. To learn a model that ignores it: "
                f"recil update {shlex.quote(str(run.folder))} --effort normal"
            )
