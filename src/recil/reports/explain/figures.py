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
from recil.reports.colours import BLUE, RED
from recil.reports.explain.explanation import ExplainedPhoto, Explanation
from recil.reports.plot_style import new_figure, with_outline
from recil.runs.results import Misfile

_PANELS_PER_PHOTO = 3  # the photo, and two maps
_PHOTOS_PER_ROW = 2
_MAP_PANEL_INCHES = 2.1
_MISFILE_PANEL_INCHES = 1.9
_CAPTION_WIDTH = 22  # characters


def draw_maps(explanation: Explanation) -> Figure:
    """Draw each explained photo beside its maps."""
    photos = explanation.photos
    photos_per_row = min(len(photos), _PHOTOS_PER_ROW)
    rows = math.ceil(len(photos) / photos_per_row)
    columns = photos_per_row * _PANELS_PER_PHOTO

    title = f"{explanation.title}\n{photos[0].technique} maps: bright is evidence for the class"
    if photos[0].attention is not None:
        title += "\nThe green line is around where the model looks"
    width_inches = columns * _MAP_PANEL_INCHES
    height_inches = rows * (_MAP_PANEL_INCHES + 0.45) + 0.6
    figure = new_figure(title, width_inches, height_inches)

    panels_by_photo = _blank_panels(figure, rows, columns).reshape(-1, _PANELS_PER_PHOTO)
    for photo, (photo_axes, *map_axes) in zip(photos, panels_by_photo, strict=False):
        _draw_explained_photo(photo, photo_axes, map_axes)
    return figure


def _draw_explained_photo(
    photo: ExplainedPhoto, photo_axes: Axes, map_axes: Sequence[Axes]
) -> None:
    if photo.attention is None:
        photo_axes.imshow(photo.pixels)
    else:
        photo_axes.imshow(with_outline(photo.pixels, photo.attention))
    folder_and_name = PurePath(photo.file).parts[-2:]
    _set_caption(photo_axes, "/".join(folder_and_name))

    grey = np.mean(photo.pixels, axis=2)
    for activation, axes in zip(photo.maps, map_axes, strict=False):
        axes.imshow(grey, cmap="gray", vmin=0, vmax=255)
        axes.imshow(activation.weights, cmap="inferno", vmin=0, vmax=1, alpha=0.6)
        _set_caption(axes, f"{activation.role}: {activation.name}")


def draw_misfiles(misfiled: Sequence[Misfile], pixels: Mapping[str, NDArray[np.uint8]]) -> Figure:
    """Draw a row for each photo: itself, its nearest in its class, and those in the likely class.

    `pixels` has the photos by file. One that it lacks is captioned as gone.
    """
    neighbours = max(len(files) for misfile in misfiled for files in misfile.nearest.values())
    rows = len(misfiled)
    columns = 1 + 2 * neighbours

    title = "Photos that may lie in the wrong class, each beside its nearest photos of two classes"
    width_inches = max(8, columns * _MISFILE_PANEL_INCHES)
    height_inches = rows * (_MISFILE_PANEL_INCHES + 0.5) + 0.5
    figure = new_figure(title, width_inches, height_inches)

    def draw_photo(axes: Axes, file: str, caption: str, colour: str = "black") -> None:
        if file in pixels:
            axes.imshow(without_padding(pixels[file]))
        else:
            caption += " (gone)"
        _set_caption(axes, caption, colour)

    for misfile, row in zip(misfiled, _blank_panels(figure, rows, columns), strict=True):
        filed_as = misfile.class_name
        likely = misfile.likely_class
        draw_photo(row[0], misfile.file, caption=misfile.file)
        for axes, file in zip(row[1:], misfile.nearest[filed_as], strict=False):
            draw_photo(axes, file, f"filed under {filed_as}", BLUE)
        for axes, file in zip(row[1 + neighbours :], misfile.nearest[likely], strict=False):
            draw_photo(axes, file, f"looks like {likely}", RED)
    return figure


def _blank_panels(figure: Figure, rows: int, columns: int) -> NDArray[np.object_]:
    panels = figure.subplots(rows, columns, squeeze=False)
    for axes in panels.flat:
        axes.set_axis_off()
    return panels


def _set_caption(axes: Axes, text: str, colour: str = "black") -> None:
    lines = textwrap.wrap(text, _CAPTION_WIDTH, max_lines=3, placeholder="…")
    axes.set_title("\n".join(lines), size=9, color=colour, parse_math=False)
