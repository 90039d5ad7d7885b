"""Warns of photos whose aspect ratio (frame shape) differs from that of the training photos.

A photo is padded to a square, and a model may have learned that padding along with the part.
"""

import math
import shlex
from collections.abc import Iterable

from recil.data.disturbances import Pixels, without_padding
from recil.data.framing import framing_of
from recil.data.pixel_store import open_store
from recil.errors import InputError
from recil.logs import log
from recil.runs.folder import Run
from recil.runs.split_file import read_split, source_of

_SAMPLED_PHOTOS = 50
_SAME_SHAPE_TOLERANCE = 0.1  # relative


def frame_shape(square: Pixels) -> float:
    """Return the width over the height of the photo in a padded square."""
    height, width, _ = without_padding(square).shape
    return width / height


def warn_of_unusual_frame_shapes(run: Run, shapes: Iterable[float]) -> None:
    """Warn of unusual `shapes`. They are read only if the deployed model may be misled by them."""
    if not _depends_on_frame_shape(run):
        return
    shapes = list(shapes)
    if not shapes:
        return
    learned_shapes = _sample_learned_shapes(run)
    unusual = [shape for shape in shapes if not _is_close_to_any(shape, learned_shapes)]
    if learned_shapes and unusual:
        log.warning(
            f"photos have another frame shape than those learned ({len(unusual):,}), and this "
            "model may take the shape for the part. To learn a model that ignores it: "
            f"recil update {shlex.quote(str(run.folder))} --effort normal"
        )


def _depends_on_frame_shape(run: Run) -> bool:
    results = run.results
    task = results.deployed_task
    if task is None or results.kind != "classifier":
        return False
    return results.typed_settings.fit == "pad" and not task.recipe.get("ignore_frame")


def _sample_learned_shapes(run: Run) -> set[float]:
    """Return the frame shapes of some training photos, or none if those cannot be read."""
    try:
        files = [photo.file for photo in read_split(run).train]
        step = 1 + len(files) // _SAMPLED_PHOTOS
        store = open_store(framing_of(run.results.typed_settings))
        found = store.find(source_of(run), files[::step])
        return {frame_shape(store.read(stored.row)) for stored in found.values()}
    except InputError:
        return set()


def _is_close_to_any(shape: float, others: Iterable[float]) -> bool:
    return any(math.isclose(shape, other, rel_tol=_SAME_SHAPE_TOLERANCE) for other in others)
