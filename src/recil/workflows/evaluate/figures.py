"""Draws accuracy against the share of photos that is refused."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from recil.support.plot_style import BLUE, ORANGE, add_legend, new_figure, tidy
from recil.workflows.evaluate.scorecard import Scorecard

# Beyond this, too few photos are left for an accuracy.
_MOST_REFUSED_SHARE = 0.9


def draw_refusal(scorecard: Scorecard) -> Figure:
    answers = sorted(scorecard.answers, key=lambda one: one.score)
    scores, hits = np.array([(one.score, one.is_right) for one in answers]).T
    # A threshold cannot part equal scores, so each point is at the first of them.
    refused = np.unique(scores, return_index=True)[1]
    refused = refused[refused <= _MOST_REFUSED_SHARE * len(answers)]
    accuracy = 100 * hits[::-1].cumsum()[::-1][refused] / (len(answers) - refused)
    x = 100 * refused / len(answers)

    figure = new_figure("", 5.6, 4)
    axes = figure.subplots()
    style: dict[str, Any] = {"marker": "o" if len(x) < 30 else "", "clip_on": False}
    lines = {
        "accuracy on the photos that are answered": axes.plot(x, accuracy, color=BLUE, **style)[0]
    }
    if unknown := sorted(one.score for one in scorecard.unknown_answers):
        share = 100 * np.searchsorted(unknown, scores[refused]) / len(unknown)
        lines["photos of unlearned classes that are refused"] = axes.plot(
            x, share, color=ORANGE, **style
        )[0]
    axes.set(xlabel="photos of learned classes that are refused, %", ylabel="%")
    axes.set_xlim(0, 100 * _MOST_REFUSED_SHARE)
    axes.set_ylim(top=100.5)
    tidy(axes)
    add_legend(figure, list(lines.values()), list(lines), columns=1)
    return figure
