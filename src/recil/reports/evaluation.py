"""Writes a scorecard as one self-contained page and as CSV tables."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import zip_longest

from recil.data.decoding import Framing
from recil.data.layout import as_text
from recil.data.source import Source
from recil.errors import can_plot, writing_to
from recil.inference.scorecard import PAGE, Scorecard
from recil.reports.page import embedded_figure, embedded_thumbnail, write_page
from recil.reports.tables import Table, write_csv
from recil.runs.accuracy import Accuracy
from recil.runs.answers import SCORE_DIGITS, Answer, accuracy_of, answers_by_class
from recil.units import percent

_CLASSES_CSV = "classes.csv"
_ANSWERS_CSV = "answers.csv"
_CONFUSIONS_CSV = "confusions.csv"
FILES = (PAGE, _CLASSES_CSV, _ANSWERS_CSV, _CONFUSIONS_CSV)

# These keep the page readable and small, however many classes and photos there are.
_MOST_MATRIX_CLASSES = 24
_MOST_PICTURES = 120

_REFUSE_KNOWN_PERCENTS = (1, 5, 10, 20)


def write_results(scorecard: Scorecard, source: Source, framing: Framing) -> None:
    """Write `FILES` into the scorecard's folder. The page shows photos from `source`."""
    folder = scorecard.folder
    with writing_to(folder):
        write_csv(folder / _CLASSES_CSV, _class_rows(scorecard))
        write_csv(folder / _ANSWERS_CSV, _answer_rows(scorecard))
        confusion_columns = ("class", "answer", "photos")
        write_csv(folder / _CONFUSIONS_CSV, _confusion_rows(scorecard), confusion_columns)
        write_page(
            scorecard.page,
            "evaluation.html",
            scorecard=scorecard,
            commonest_mistakes=commonest_mistakes(scorecard),
            matrix_classes=_matrix_classes(scorecard),
            matrix_counts=_count_pairs(scorecard.answers),
            mistakes=_mistakes_to_show(scorecard),
            picture=partial(embedded_thumbnail, source, framing),
            automation_figure=_automation_figure(scorecard) if can_plot() else None,
            min_score_table=_min_score_table(scorecard),
            novelty_table=_novelty_table(scorecard),
            unlearned_counts=_count_pairs(scorecard.unknown_answers),
        )


def commonest_mistakes(scorecard: Scorecard) -> dict[str, str]:
    """Return each misclassified class's most frequent wrong answer, with its count."""
    mistakes: dict[str, str] = {}
    for (truth, answer), count in scorecard.confusions.most_common():
        mistakes.setdefault(truth, f"{answer} ({count:,})")
    return mistakes


def _class_rows(scorecard: Scorecard) -> list[dict[str, object]]:
    return [
        {
            "class": name,
            "photos": accuracy.photos,
            "accuracy": accuracy.accuracy,
            "interval_low": accuracy.interval[0],
            "interval_high": accuracy.interval[1],
        }
        for name, accuracy in scorecard.classes.items()
    ]


def _answer_rows(scorecard: Scorecard) -> list[dict[str, object]]:
    return [
        {
            "file": as_text(item.answer.file),
            "class": item.answer.truth,
            "answer": item.answer.answer,
            "score": round(item.answer.score, SCORE_DIGITS),
            "rank": item.rank,
            "novelty": item.novelty,
            "burst": item.answer.burst,
            "seen_as": as_text(scorecard.seen.get(item.answer.file, "")),
        }
        for item in scorecard.scored
    ]


def _confusion_rows(scorecard: Scorecard) -> list[dict[str, object]]:
    return [
        {"class": truth, "answer": answer, "photos": count}
        for (truth, answer), count in scorecard.confusions.most_common()
    ]


def _count_pairs(answers: Sequence[Answer]) -> Counter[tuple[str, str]]:
    """Return the number of photos for each pair of a true class and an answer."""
    return Counter((answer.truth, answer.answer) for answer in answers)


def _matrix_classes(scorecard: Scorecard) -> list[str]:
    """Return the confusion matrix's classes: all if they fit, or else the most confused.

    Classes that are taken for each other stand side by side.
    """
    confused: list[str] = []
    for pair, _ in scorecard.confusions.most_common():
        new_names = [name for name in pair if name not in confused]
        if len(confused) + len(new_names) <= _MOST_MATRIX_CLASSES:
            confused += new_names
    all_classes = confused + [name for name in scorecard.classes if name not in confused]
    return all_classes if len(all_classes) <= _MOST_MATRIX_CLASSES else confused


def _mistakes_to_show(scorecard: Scorecard) -> list[Answer]:
    """Return each class's surest mistakes, the worst class first.

    The classes take turns until the page is full, so that no class can fill it alone.
    """
    mistakes = [answer for answer in scorecard.answers if not answer.is_right]
    mistakes.sort(key=lambda mistake: -mistake.score)
    by_class = answers_by_class(mistakes)

    in_turns = []
    for turn in zip_longest(*(by_class.get(name, []) for name in scorecard.classes)):
        in_turns += [mistake for mistake in turn if mistake is not None]

    class_order = {name: index for index, name in enumerate(scorecard.classes)}
    return sorted(in_turns[:_MOST_PICTURES], key=lambda mistake: class_order[mistake.truth])


def _min_score_table(scorecard: Scorecard) -> Table:
    """Return what some values of --min-score would do."""
    headings = ["--min-score", "Refused", "Accuracy on the rest"]
    if scorecard.unknown_answers:
        headings.append("Unlearned refused")

    rows = []
    for effect in scorecard.refusals:
        row = [f"{effect.min_score:g}", percent(effect.refused), _accuracy_cell(effect.accuracy)]
        if effect.unknown_refused is not None:
            row.append(percent(effect.unknown_refused))
        rows.append(row)
    return Table(headings, rows)


def _novelty_table(scorecard: Scorecard) -> Table | None:
    """Return what some values of --refuse-known would do, if the model has a novelty score."""
    if scorecard.threshold is None:
        return None
    rows = []
    for refuse_known in _REFUSE_KNOWN_PERCENTS:
        trial = replace(scorecard, min_score=0, threshold=scorecard.threshold_for(refuse_known))
        accepted = [item.answer for item in trial.scored if item.rank and not trial.refuses(item)]
        accuracy = _accuracy_cell(accuracy_of(accepted))
        unlearned = "–" if trial.unknown_refused is None else percent(trial.unknown_refused)
        rows.append([str(refuse_known), percent(trial.known_refused), accuracy, unlearned])
    return Table(["--refuse-known", "Refused", "Accuracy on the rest", "Unlearned refused"], rows)


def _accuracy_cell(accuracy: Accuracy) -> str:
    return f"{percent(accuracy.accuracy)}\n{accuracy.span}"


def _automation_figure(scorecard: Scorecard) -> str:
    from recil.reports.plots.automation import draw_automation  # a station has no matplotlib

    return embedded_figure(draw_automation(scorecard))
