"""The colours, markers and helpers that all figures share."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray
from scipy.ndimage import binary_dilation

from recil.files import replacing

# Okabe and Ito's colours, which colour-blind readers can tell apart.
BLUE, ORANGE, GREEN, RED, PURPLE = "#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7"
GREY = "#777777"
# 7 colours and 8 markers have no common factor, so cycling both gives 56 distinct lines.
LINE_COLOURS = (BLUE, ORANGE, GREEN, RED, PURPLE, "#56B4E9", "#000000")
MARKERS = "osD^vP<>"


def new_figure(title: str, width_in: float, height_in: float) -> Figure:
    figure = Figure((width_in, height_in), dpi=110, layout="constrained")
    figure.suptitle(title, parse_math=False)
    return figure


def tidy(axes: Axes) -> None:
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", alpha=0.25)


def add_legend(
    figure: Figure, handles: Sequence[Artist], labels: Sequence[str], columns: int
) -> None:
    """Add a legend below the charts. Labels are shown verbatim, even with a $ or a leading _."""
    blank = [" "] * len(labels)
    legend = figure.legend(handles, blank, loc="outside lower center", ncols=columns, frameon=False)
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set(text=label, parse_math=False)


def save(figure: Figure, path: Path, dpi: int | None = None) -> None:
    with replacing(path) as draft:
        figure.savefig(draft, dpi=dpi or figure.dpi)


def outlined(pixels: NDArray[np.uint8], weights: NDArray[np.float32]) -> NDArray[np.uint8]:
    """Return a photo with a green line around the pixels that have a fifth of the top weight."""
    inside = weights >= 0.2
    edge = binary_dilation(inside, iterations=1 + len(pixels) // 150) & ~inside
    return np.where(edge[..., None], np.array((0, 230, 60), np.uint8), pixels)
