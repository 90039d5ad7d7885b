"""Draws photos beside their class activation maps, or beside their nearest photos."""

import math
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import PurePath

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from recil.data.disturbances import without_padding
from recil.reports.explain.explanation import Explanation
from recil.reports.plot_style import BLUE, RED, new_figure, outlined
from recil.runs.results import Misfile

_PANELS = 3  # the photo, and two maps
_PHOTOS_PER_ROW = 2
_PANEL_IN, _SMALL_IN = 2.1, 1.9
_CAPTION_CHARACTERS = 22


def draw_maps(explanation: Explanation) -> Figure:
    photos = explanation.photos
    across = min(len(photos), _PHOTOS_PER_ROW)
    rows = math.ceil(len(photos) / across)
    title = f"{explanation.title}\n{photos[0].technique} maps: bright is evidence for the class"
    if photos[0].attention is not None:
        title += "\nThe green line is around where the model looks"
    figure = new_figure(title, across * _PANELS * _PANEL_IN, rows * (_PANEL_IN + 0.45) + 0.6)
    panels = figure.subplots(rows, across * _PANELS, squeeze=False).reshape(-1, _PANELS)
    for axes in panels.flat:
        axes.set_axis_off()
    for photo, (plain, *mapped) in zip(photos, panels, strict=False):
        plain.imshow(
            photo.pixels if photo.attention is None else outlined(photo.pixels, photo.attention)
        )
        _caption(plain, "/".join(PurePath(photo.file).parts[-2:]))
        for class_map, axes in zip(photo.maps, mapped, strict=False):
            axes.imshow(np.mean(photo.pixels, axis=2), cmap="gray", vmin=0, vmax=255)
            axes.imshow(class_map.weights, cmap="inferno", vmin=0, vmax=1, alpha=0.6)
            _caption(axes, f"{class_map.role}: {class_map.name}")
    return figure


def draw_misfiles(misfiled: Sequence[Misfile], pixels: Mapping[str, NDArray[np.uint8]]) -> Figure:
    most = max(len(files) for one in misfiled for files in one.nearest.values())
    title = "Photos that may lie in the wrong class, each beside its nearest photos of two classes"
    figure = new_figure(
        title, max(8, (1 + 2 * most) * _SMALL_IN), len(misfiled) * (_SMALL_IN + 0.5) + 0.5
    )
    panels = figure.subplots(len(misfiled), 1 + 2 * most, squeeze=False)
    for axes in panels.flat:
        axes.set_axis_off()
    for one, row in zip(misfiled, panels, strict=True):
        shown = [(row[0], one.file, "", "black")]
        for start, name, role, colour in (
            (1, one.class_name, "filed under", BLUE),
            (1 + most, one.likely_class, "looks like", RED),
        ):
            pairs = zip(row[start:], one.nearest[name], strict=False)
            shown += [(axes, file, f"{role} {name}", colour) for axes, file in pairs]
        for axes, file, caption, colour in shown:
            if file in pixels:
                axes.imshow(without_padding(pixels[file]))
            _caption(axes, (caption or file) + " (gone)" * (file not in pixels), colour)
    return figure


def _caption(axes: Axes, text: str, colour: str = "black") -> None:
    lines = textwrap.wrap(text, _CAPTION_CHARACTERS, max_lines=3, placeholder="…")
    axes.set_title("\n".join(lines), size=9, color=colour, parse_math=False)
