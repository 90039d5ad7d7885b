"""Draws the error of the automatic answers against the share of photos that gets one."""

import numpy as np
from matplotlib.figure import Figure

from recil.inference.risk_control import RiskCurve, error_bound
from recil.inference.scorecard import Scorecard
from recil.reports.colours import BLUE, GREY, ORANGE
from recil.reports.plot_style import add_legend, new_figure, style_axes


def draw_automation(scorecard: Scorecard) -> Figure:
    """Plot the error of the automatic answers against their share, as the threshold falls."""
    curve = RiskCurve.of(scorecard.all_answers)
    automated = 100 * curve.answers / len(scorecard.all_answers)
    errors = 100 * curve.wrong_answers / curve.answers
    bounds = error_bound(curve.wrong_trials, curve.trials)

    figure = new_figure("", 5.6, 4)
    axes = figure.subplots()
    marker = "o" if len(curve.scores) < 30 else ""
    (error_line,) = axes.plot(automated, errors, color=BLUE, marker=marker)
    (bound_line,) = axes.plot(automated, bounds, "--", color=BLUE, lw=1)
    lines = {"on these photos": error_line, "at most, at 95% confidence": bound_line}
    for threshold in scorecard.promises:
        axes.axhline(threshold.max_error, color=GREY, lw=0.8)
        if threshold.meets_target:
            (point,) = axes.plot(threshold.automated, threshold.max_error, "o", color=ORANGE)
            lines["the most that keeps a limit"] = point

    limits = [threshold.max_error for threshold in scorecard.promises]
    highest = np.max([*errors[-1:], *limits])  # the curve is empty if every answer is unknown
    axes.set(xlabel="photos that are answered automatically, %", ylabel="wrong among those, %")
    axes.set(xlim=(0, 101), ylim=(-0.02 * highest, 1.5 * highest))
    style_axes(axes)
    add_legend(figure, list(lines.values()), list(lines), columns=2)
    return figure
