"""The colours, markers and helpers that all figures share."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib import rc_context
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.legend import Legend
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray
from scipy.ndimage import binary_dilation

from recil.files import replacing

MARKERS = "osD^vP<>"

# The widths of a column and of the text in CVPR's and ICCV's format, and the size of small text.
COLUMN_IN = 3.25
PAGE_IN = 6.875
PAPER_TEXT_PT = 7

# The top of an axis in percent, with room for a marker at 100.
PERCENT_AXIS_TOP = 102

_OUTLINE_RGB = (0, 230, 60)
_OUTLINE_MIN_WEIGHT = 0.2


def new_figure(title: str, width_in: float, height_in: float) -> Figure:
    """Return an empty figure. Its title is shown verbatim, even with a $."""
    figure = Figure((width_in, height_in), dpi=110, layout="constrained")
    figure.suptitle(title, parse_math=False)
    return figure


def style_axes(axes: Axes) -> None:
    """Hide the top and right borders, and add faint horizontal grid lines."""
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", alpha=0.25)


def use_paper_text(axes: Axes) -> None:
    """Give a chart's text the size that it needs when the figure is printed unscaled."""
    axes.tick_params(labelsize=PAPER_TEXT_PT, length=2, pad=2)
    axes.title.set(fontsize=PAPER_TEXT_PT, parse_math=False)
    for axis in (axes.xaxis, axes.yaxis):
        axis.label.set_fontsize(PAPER_TEXT_PT + 1)


def use_integer_x_ticks(axes: Axes) -> None:
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))


def add_legend(
    figure: Figure,
    handles: Sequence[Artist],
    labels: Sequence[str],
    columns: int,
    size_pt: float | None = None,
) -> None:
    """Add a legend below a figure's charts, with its labels shown verbatim."""
    placeholders = [" "] * len(labels)
    legend = figure.legend(
        handles,
        placeholders,
        loc="outside lower center",
        ncols=columns,
        frameon=False,
        fontsize=size_pt,
    )
    _set_labels_verbatim(legend, labels)


def add_chart_legend(axes: Axes, handles: Sequence[Artist], labels: Sequence[str]) -> None:
    """Add a legend inside one chart, with its labels shown verbatim."""
    placeholders = [" "] * len(labels)
    legend = axes.legend(handles, placeholders, frameon=False)
    _set_labels_verbatim(legend, labels)


def _set_labels_verbatim(legend: Legend, labels: Sequence[str]) -> None:
    """Set labels afterwards, as `legend()` would parse a $ and drop a label that starts with _."""
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set(text=label, parse_math=False)


def save(figure: Figure, path: Path, dpi: int | None = None) -> None:
    """Write a figure in the format of the path's suffix, replacing any earlier file."""
    # Matplotlib's default is Type 3 fonts, which publishers reject. Type 42 is TrueType.
    with rc_context({"pdf.fonttype": 42}), replacing(path) as draft:
        figure.savefig(draft, dpi=dpi or figure.dpi)
    figure.set_layout_engine("none")  # a second format keeps the layout, which takes long to find


def with_outline(pixels: NDArray[np.uint8], weights: NDArray[np.float32]) -> NDArray[np.uint8]:
    """Return a photo with a green line around the regions of high weight.

    Args:
        pixels: The photo, of shape (height, width, 3).
        weights: A value from 0 to 1 for each pixel, of shape (height, width).
    """
    inside = weights >= _OUTLINE_MIN_WEIGHT
    line_width_px = 1 + len(pixels) // 150
    outline = binary_dilation(inside, iterations=line_width_px) & ~inside
    return np.where(outline[..., None], np.array(_OUTLINE_RGB, np.uint8), pixels)
