"""Draws each explained photo beside its class activation maps."""

import math
import textwrap
from pathlib import PurePath

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from recil.support.plot_style import new_figure, outlined
from recil.workflows.explain.explanation import Explanation

_PANELS = 3  # the photo, and two maps
_PHOTOS_PER_ROW = 2
_PANEL_IN = 2.1
_CAPTION_CHARACTERS = 27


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


def _caption(axes: Axes, text: str) -> None:
    lines = textwrap.wrap(text, _CAPTION_CHARACTERS, max_lines=3, placeholder="…")
    axes.set_title("\n".join(lines), size=9, parse_math=False)
