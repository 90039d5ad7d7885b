"""Draws the error of the automatic answers against the share of photos that gets one."""

import numpy as np
from matplotlib.figure import Figure

from recil.runs.risk_control import Thresholds, error_bound
from recil.support.plot_style import BLUE, GREY, ORANGE, add_legend, new_figure, tidy
from recil.workflows.evaluate.scorecard import Scorecard


def draw_automation(scorecard: Scorecard) -> Figure:
    answers, promises = scorecard.all_answers, scorecard.promises
    scores, bursts, wrong, _, answered, _ = Thresholds.of(answers)
    shares, errors = 100 * answered / len(answers), 100 * wrong / bursts

    figure = new_figure("", 5.6, 4)
    axes = figure.subplots()
    marker = "o" if len(scores) < 30 else ""
    lines = {
        "on these photos": axes.plot(shares, errors, color=BLUE, marker=marker)[0],
        "at most, at 95% confidence": axes.plot(
            shares, error_bound(wrong, bursts), "--", color=BLUE, lw=1
        )[0],
    }
    for promise in promises:
        axes.axhline(promise.max_error, color=GREY, lw=0.8)
        if promise.is_kept:
            (lines["the most that keeps a limit"],) = axes.plot(
                promise.automated, promise.max_error, "o", color=ORANGE
            )
    highest = np.max([*errors[-1:], *(promise.max_error for promise in promises)])
    axes.set(xlabel="photos that are answered automatically, %", ylabel="wrong among those, %")
    axes.set(xlim=(0, 101), ylim=(-0.02 * highest, 1.5 * highest))
    tidy(axes)
    add_legend(figure, list(lines.values()), list(lines), columns=2)
    return figure
