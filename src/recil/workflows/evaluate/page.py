"""Writes a scorecard as one self-contained page and as CSV tables."""

from collections import Counter, defaultdict
from dataclasses import replace
from functools import partial
from itertools import chain, zip_longest

from recil.data.decoding import Framing
from recil.data.layout import as_text
from recil.data.pictures import picture_of
from recil.data.source import Source
from recil.runs.answers import Answer, accuracy_of
from recil.support.errors import writing_to
from recil.support.installation import can_plot
from recil.support.page import embedded_figure, write_page
from recil.support.tables import Table, write_csv
from recil.support.units import percent
from recil.workflows.evaluate.scorecard import PAGE, Scorecard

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
            "workflows/evaluate/page.html",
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
    from recil.workflows.evaluate.figures import draw_automation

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
