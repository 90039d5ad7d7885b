import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from recil.inference.risk_control import error_bound, fit_promise, outcome_of
from recil.runs.answers import Answer


def answers(scores, wrong=(), bursts=None, unknown=()):
    return [
        Answer(
            "",
            "a",
            "b" if at in wrong else "a",
            score,
            bursts[at] if bursts else at,
            None,
            at in unknown,
        )
        for at, score in enumerate(scores)
    ]


def promise(found, max_error):
    return fit_promise(found, found, max_error, None)


def test_the_bound_by_hand():
    """With no error it solves (1 - p)^n = 0.05. Tables give 39.42% for 1 error in 10."""
    assert error_bound(0, 59) == pytest.approx(100 * (1 - 0.05 ** (1 / 59)))
    assert error_bound(1, 10) == pytest.approx(39.42, abs=0.01)


def test_one_percent_takes_299_answers_and_says_how_many_are_missing():
    assert math.ceil(math.log(0.05) / math.log(0.99)) == 299
    assert promise(answers([0.999] * 299), 1).automated == 100
    assert not promise(answers([0.999] * 298), 1).is_kept
    short = promise(answers([0.999] * 100), 1)
    assert (short.automated, short.is_certified) == (0, False)
    assert 199 <= short.more_photos <= 220
    assert short.least_error == 3  # the bound is 2.95%


def test_modest_scores_do_not_start_the_tests_where_too_few_answers_are():
    assert promise(answers([0.999] * 100 + [0.8] * 250), 1).automated == 100


def test_more_photos_are_no_remedy_for_sure_mistakes():
    hopeless = promise(answers([0.99] * 500, wrong=range(0, 500, 10)), 1)
    assert (hopeless.more_photos, "surest answers" in hopeless.share) == (None, True)


def test_a_burst_counts_once():
    scores = [0.999] * 600
    assert promise(answers(scores, bursts=[at // 2 for at in range(600)]), 1).is_kept
    assert not promise(answers(scores, bursts=[at // 3 for at in range(600)]), 1).is_kept


def test_the_threshold_stops_above_the_mistakes_and_ignores_what_is_unknown():
    found = answers(
        [0.99] * 100 + [0.9] * 20 + [0.6] * 20, wrong=[0, 1, *range(120, 130)], unknown=[0, 1]
    )
    kept = promise(found, 5)
    assert 0.6 < kept.min_score <= 0.9
    assert (kept.automated, outcome_of(found, kept).wrong) == (100 * 118 / 140, 0)


def test_several_views_do_not_lend_their_threshold_to_single_photos():
    items = [one._replace(views=3) for one in answers([0.99] * 80)] + answers([0.99] * 20)
    both = fit_promise(items, answers([0.99] * 260, wrong=range(60)), 5, None)
    assert (both.min_score, both.automated) == (None, 80)
    assert "a single photo is always unsure" in both.share


def test_a_long_burst_of_mistakes_is_not_hidden_by_counting_once():
    found = answers([0.99] * 100, wrong=range(60, 100), bursts=[*range(60), *[60] * 40])
    assert not promise(found, 10).is_kept


@pytest.mark.rehearses
def test_the_forecast_of_photos_comes_true_for_an_overconfident_model():
    def overconfident(count):
        scores = np.linspace(0.99, 1, count).round(4)
        return answers(scores, {at for at in range(0, count, 4) if scores[at] < 0.994})

    short = promise(overconfident(500), 1)
    assert not short.is_kept
    assert promise(overconfident(round(1.2 * (500 + short.more_photos))), 1).is_kept


@pytest.mark.parametrize("overconfidence", [1, 3])
def test_a_promise_is_broken_in_at_most_one_of_twenty_draws(overconfidence):
    """Scores are uniform from 0.8 to 1, so the true error above s is k (1 - s) / 2."""
    dice, errors = np.random.default_rng(0), []
    for _ in range(150):
        scores = dice.uniform(0.8, 1, 500)
        is_wrong = dice.random(500) < overconfidence * (1 - scores)
        found = answers(
            scores.repeat(2), {*np.flatnonzero(is_wrong.repeat(2))}, [at // 2 for at in range(1000)]
        )
        if (lowest := promise(found, 8).min_score) is not None:
            errors.append(100 * overconfidence * (1 - lowest) / 2)
    assert len(errors) > 5
    assert sum(error > 8 for error in errors) <= 0.05 * 150


@given(st.lists(st.tuples(st.floats(0.1, 1), st.booleans()), min_size=1, max_size=80))
def test_the_automatic_answers_keep_the_limit_on_their_own_photos(rows):
    found = answers([one[0] for one in rows], {at for at, one in enumerate(rows) if one[1]})
    for limit in (20, 50):
        assert outcome_of(found, promise(found, limit)).wrong <= limit
