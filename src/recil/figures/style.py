"""What all figures share."""

from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from recil.config.files import replacing

# Okabe and Ito's colours, which colour-blind readers can tell apart.
BLUE, ORANGE, GREEN, RED, PURPLE = "#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7"
GREY = "#777777"


def new_figure(title: str, width_in: float, height_in: float) -> Figure:
    figure = Figure((width_in, height_in), dpi=110, layout="constrained")
    figure.suptitle(title, parse_math=False)
    return figure


def tidy(axes: Axes) -> None:
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", alpha=0.25)


def save(figure: Figure, path: Path) -> None:
    with replacing(path) as draft:
        figure.savefig(draft)
