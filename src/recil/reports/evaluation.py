"""Writes a scorecard as one self-contained page and as CSV tables."""

from collections import Counter, defaultdict
from dataclasses import replace
from functools import partial
from itertools import chain, zip_longest

import numpy as np
from matplotlib.figure import Figure

from recil.data.decoding import Framing
from recil.data.layout import as_text
from recil.data.source import Source
from recil.errors import can_plot, writing_to
from recil.inference.risk_control import Thresholds, error_bound
from recil.inference.scorecard import PAGE, Scorecard
from recil.reports.page import embedded_figure, picture_of, write_page
from recil.reports.plot_style import BLUE, GREY, ORANGE, add_legend, new_figure, tidy
from recil.reports.tables import Table, write_csv
from recil.runs.answers import Answer, accuracy_of
from recil.units import percent

_CLASSES, _ANSWERS, _CONFUSIONS = "classes.csv", "answers.csv", "confusions.csv"
FILES = (PAGE, _CLASSES, _ANSWERS, _CONFUSIONS)
# These keep the page readable and small, however many classes and photos there are.
_MOST_MATRIX_CLASSES, _MOST_PICTURES = 24, 120
_REFUSED_PERCENTS = (1, 5, 10, 20)


def write_results(scorecard: Scorecard, source: Source, framing: Framing) -> None:
    folder = scorecard.folder
    with writing_to(folder):
        write_csv(folder / _CLASSES, _class_records(scorecard))
        write_csv(folder / _ANSWERS, _answer_records(scorecard))
        pairs = [
            {"class": truth, "answer": answer, "photos": count}
            for (truth, answer), count in scorecard.confusions.most_common()
        ]
        write_csv(folder / _CONFUSIONS, pairs, ("class", "answer", "photos"))
        write_page(
            scorecard.page,
            "evaluation.html",
            card=scorecard,
            taken_for=commonest_mistakes(scorecard),
            matrix_classes=_most_confused(scorecard),
            counts=Counter((one.truth, one.answer) for one in scorecard.answers),
            mistakes=_telling_mistakes(scorecard),
            picture=partial(picture_of, source, framing),
            automation_figure=_automation_figure(scorecard) if can_plot() else None,
            refusals=_refusal_table(scorecard),
            thresholds=_threshold_table(scorecard),
            unknown_names=Counter((one.truth, one.answer) for one in scorecard.unknown_answers),
        )


def _automation_figure(scorecard: Scorecard) -> str:
    pass

    return embedded_figure(draw_automation(scorecard))


def commonest_mistakes(scorecard: Scorecard) -> dict[str, str]:
    """Return each misclassified class's most frequent wrong answer, with its count."""
    rarest_first = scorecard.confusions.most_common()[::-1]
    return {truth: f"{answer} ({count:,})" for (truth, answer), count in rarest_first}


def _most_confused(scorecard: Scorecard) -> list[str]:
    """Return the matrix's classes, with those that are taken for each other side by side."""
    names: dict[str, None] = {}
    for pair, _ in scorecard.confusions.most_common():
        if len(names.keys() | {*pair}) <= _MOST_MATRIX_CLASSES:
            names |= dict.fromkeys(pair)
    everything = names | dict.fromkeys(scorecard.classes)
    return list(everything if len(everything) <= _MOST_MATRIX_CLASSES else names)


def _telling_mistakes(scorecard: Scorecard) -> list[Answer]:
    """Return the photos to show. Classes give their surest mistakes in turn, the worst first."""
    by_class = defaultdict(list)
    for one in sorted(scorecard.answers, key=lambda one: -one.score):
        if not one.is_right:
            by_class[one.truth].append(one)
    in_turn = filter(None, chain(*zip_longest(*(by_class[name] for name in scorecard.classes))))
    places = {name: place for place, name in enumerate(scorecard.classes)}
    return sorted(list(in_turn)[:_MOST_PICTURES], key=lambda one: places[one.truth])


def _refusal_table(scorecard: Scorecard) -> Table:
    headings = ["--min-score", "Refused", "Accuracy on the rest"]
    rows = [
        [
            f"{one.min_score:g}",
            percent(one.refused),
            f"{percent(one.accuracy.accuracy)}\n{one.accuracy.span}",
            *([] if one.unknown_refused is None else [percent(one.unknown_refused)]),
        ]
        for one in scorecard.refusals
    ]
    return Table([*headings, "Unlearned refused"] if scorecard.unknown_answers else headings, rows)


def _threshold_table(scorecard: Scorecard) -> Table | None:
    if scorecard.threshold is None:
        return None
    rows = []
    for share in _REFUSED_PERCENTS:
        tried = replace(scorecard, min_score=0, threshold=scorecard.threshold_for(share))
        kept = accuracy_of(
            [one.answer for one in tried.scored if one.rank and not tried.refuses(one)]
        )
        unlearned = "–" if tried.unknown_refused is None else percent(tried.unknown_refused)
        rows.append(
            [
                str(share),
                percent(tried.known_refused),
                f"{percent(kept.accuracy)}\n{kept.span}",
                unlearned,
            ]
        )
    return Table(["--refuse-known", "Refused", "Accuracy on the rest", "Unlearned refused"], rows)


def _class_records(scorecard: Scorecard) -> list[dict[str, object]]:
    return [
        {
            "class": name,
            "photos": one.photos,
            "accuracy": one.accuracy,
            "interval_low": one.interval[0],
            "interval_high": one.interval[1],
        }
        for name, one in scorecard.classes.items()
    ]


def _answer_records(scorecard: Scorecard) -> list[dict[str, object]]:
    return [
        {
            "file": as_text(answer.file),
            "class": answer.truth,
            "answer": answer.answer,
            "score": round(answer.score, 4),
            "rank": rank,
            "novelty": novelty,
            "burst": answer.burst,
            "seen_as": as_text(scorecard.seen.get(answer.file, "")),
        }
        for answer, rank, novelty, *_ in scorecard.scored
    ]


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
