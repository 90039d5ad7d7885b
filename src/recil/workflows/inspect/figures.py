"""Draws histograms of the classes' superclass, weight and length."""

import textwrap
from collections import Counter

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullFormatter

from recil.support.plot_style import BLUE, new_figure, tidy
from recil.workflows.inspect.metadata import Measure, Metadata

_MOST_SUPERCLASSES = 25
_BINS = 15
_WIDEST_LINEAR_RATIO = 100


def draw_histograms(metadata: Metadata) -> dict[str, Figure]:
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
