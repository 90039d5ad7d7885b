"""Writes the findings of `recil inspect` as one self-contained HTML page."""

import textwrap
from collections import Counter

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullFormatter
from PIL import Image

from recil.config.commands import InspectSettings
from recil.data.photo import Photo
from recil.errors import writing_to
from recil.reports.colours import BLUE
from recil.reports.inspect.class_map import lay_out_map
from recil.reports.inspect.findings import Inspection
from recil.reports.inspect.flaws import FLAW_KINDS, PixelsByFile
from recil.reports.inspect.metadata import Measure, Metadata
from recil.reports.page import embedded_figure, embedded_photo, write_page
from recil.reports.plot_style import new_figure, style_axes

_CHART_WIDTH_INCHES = 5
_CHART_HEIGHT_INCHES = 3.6
_MAX_SUPERCLASS_BARS = 25
_MAX_LABEL_LENGTH = 28
_HISTOGRAM_BINS = 15
_MAX_LINEAR_RATIO = 100  # values that are further apart get a log scale


def write_inspection_page(
    inspection: Inspection,
    pixels: PixelsByFile,
    model_inputs: PixelsByFile,
    settings: InspectSettings,
) -> None:
    """Write `inspection.page`.

    Args:
        inspection: The findings.
        pixels: Every photo, by file.
        model_inputs: A few photos as a model sees them.
        settings: The options of the command.
    """

    def thumbnail(photo: Photo, size_px: int) -> str:
        image = Image.fromarray(pixels[photo.file])
        return embedded_photo(image.resize((size_px, size_px)))

    embedded_inputs = {
        file: embedded_photo(Image.fromarray(square)) for file, square in model_inputs.items()
    }
    with writing_to(inspection.page.parent):
        write_page(
            inspection.page,
            "inspection.html",
            inspection=inspection,
            settings=settings,
            thumbnail=thumbnail,
            model_inputs=embedded_inputs,
            lay_out_map=lay_out_map,
            flaw_kinds=FLAW_KINDS,
            charts=_metadata_charts(inspection.metadata) if inspection.metadata else {},
        )


def _metadata_charts(metadata: Metadata) -> dict[str, str]:
    """Return a chart for each column of the table, as a data URL by title."""
    figures = {}
    if metadata.superclasses:
        figures["Superclass"] = _draw_superclasses(metadata.superclasses)
    for measure in metadata.measures:
        figures[measure.heading] = _draw_histogram(measure)
    return {title: embedded_figure(figure) for title, figure in figures.items()}


def _draw_superclasses(superclasses: Counter[str]) -> Figure:
    bars = superclasses.most_common(_MAX_SUPERCLASS_BARS)
    others = superclasses.total() - sum(count for _, count in bars)
    if others:
        bars.append(("(all others)", others))
    labels = [_shorten(name) for name, _ in bars]
    counts = [count for _, count in bars]

    height_inches = max(_CHART_HEIGHT_INCHES, 0.22 * len(bars) + 1)
    figure = new_figure("Superclass", _CHART_WIDTH_INCHES, height_inches)
    axes = figure.subplots()
    axes.barh(range(len(bars)), counts, color=BLUE)
    axes.set_yticks(range(len(bars)), labels, parse_math=False)
    axes.invert_yaxis()
    axes.set_xlabel("classes")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.spines[["top", "right"]].set_visible(False)
    return figure


def _shorten(label: str) -> str:
    return textwrap.wrap(label, _MAX_LABEL_LENGTH, max_lines=1, placeholder="…")[0]


def _draw_histogram(measure: Measure) -> Figure:
    figure = new_figure(measure.heading, _CHART_WIDTH_INCHES, _CHART_HEIGHT_INCHES)
    axes = figure.subplots()

    lowest = min(measure.values)
    highest = max(measure.values)
    if lowest > 0 and highest > _MAX_LINEAR_RATIO * lowest:
        bin_edges = np.geomspace(lowest, highest, _HISTOGRAM_BINS + 1).tolist()
        axes.hist(measure.values, bin_edges, color=BLUE, rwidth=0.9)
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter("{x:g}")
        axes.xaxis.set_minor_formatter(NullFormatter())
    else:
        axes.hist(measure.values, _HISTOGRAM_BINS, color=BLUE, rwidth=0.9)

    axes.set_ylabel("classes")
    axes.yaxis.set_major_locator(MaxNLocator(integer=True))
    style_axes(axes)
    return figure
