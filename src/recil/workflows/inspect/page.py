"""Writes an inspection as one self-contained HTML page, with histograms of the metadata."""

import textwrap
from collections import Counter

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullFormatter
from PIL import Image

from recil.data.photo import Photo
from recil.support.errors import writing_to
from recil.support.page import embedded_figure, embedded_photo, write_page
from recil.support.plot_style import BLUE, new_figure, tidy
from recil.workflows.inspect.class_map import on_grid
from recil.workflows.inspect.findings import Inspection
from recil.workflows.inspect.flaws import BLURRED, BRIGHT, DARK, Pixels
from recil.workflows.inspect.metadata import Measure, Metadata
from recil.workflows.inspect.settings import InspectSettings

_MOST_SUPERCLASSES = 25
_BINS = 15
_WIDEST_LINEAR_RATIO = 100


def write_inspection(
    inspection: Inspection, pixels: Pixels, squares: Pixels, settings: InspectSettings
) -> None:
    """Write the page. `pixels` has every photo, and `squares` a few as a model sees them."""

    def picture(photo: Photo, size_px: int) -> str:
        return embedded_photo(Image.fromarray(pixels[photo.file]).resize((size_px, size_px)))

    histograms = _draw_histograms(inspection.metadata) if inspection.metadata else {}
    with writing_to(inspection.page.parent):
        write_page(
            inspection.page,
            "workflows/inspect/page.html",
            inspection=inspection,
            settings=settings,
            picture=picture,
            squares={file: embedded_photo(Image.fromarray(one)) for file, one in squares.items()},
            on_grid=on_grid,
            flaw_kinds=(BLURRED, DARK, BRIGHT),
            histograms={title: embedded_figure(figure) for title, figure in histograms.items()},
        )


def _draw_histograms(metadata: Metadata) -> dict[str, Figure]:
    figures = {"Superclass": _superclasses(metadata.superclasses)} if metadata.superclasses else {}
    return figures | {measure.heading: _histogram(measure) for measure in metadata.measures}


def _superclasses(counts: Counter[str]) -> Figure:
    bars = counts.most_common(_MOST_SUPERCLASSES)
    if others := counts.total() - sum(count for _, count in bars):
        bars.append(("(all others)", others))
    figure = new_figure("Superclass", 5, max(3.6, 0.22 * len(bars) + 1))
    axes = figure.subplots()
    axes.barh(range(len(bars)), [count for _, count in bars], color=BLUE)
    names = [textwrap.wrap(name, 28, max_lines=1, placeholder="…")[0] for name, _ in bars]
    axes.set_yticks(range(len(bars)), names, parse_math=False)
    axes.invert_yaxis()
    axes.set_xlabel("classes")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.spines[["top", "right"]].set_visible(False)
    return figure


def _histogram(measure: Measure) -> Figure:
    figure = new_figure(measure.heading, 5, 3.6)
    axes = figure.subplots()
    low, high = min(measure.values), max(measure.values)
    if high > _WIDEST_LINEAR_RATIO * low > 0:  # values this far apart need a log scale
        bins = np.geomspace(low, high, _BINS + 1).tolist()
        axes.hist(measure.values, bins, color=BLUE, rwidth=0.9)
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter("{x:g}")
        axes.xaxis.set_minor_formatter(NullFormatter())
    else:
        axes.hist(measure.values, _BINS, color=BLUE, rwidth=0.9)
    axes.set_ylabel("classes")
    axes.yaxis.set_major_locator(MaxNLocator(integer=True))
    tidy(axes)
    return figure
