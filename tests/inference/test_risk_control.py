"""Fitting an error threshold to a model's answers."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from recil.inference.risk_control import RiskCurve, automation_of, error_bound, fit_error_threshold
from recil.runs.answers import Answer


def make_answers(scores, wrong=(), bursts=None, unknown=(), views=1):
    """`wrong` and `unknown` hold indices. By default, each answer is a burst by itself."""
    return [
        Answer(
            file="",
            truth="a",
            answer="b" if index in wrong else "a",
            score=score,
            burst=bursts[index] if bursts else index,
            digest=None,
            is_unknown=index in unknown,
            views=views,
        )
        for index, score in enumerate(scores)
    ]


def fit(answers, max_error):
    return fit_error_threshold(items=answers, photos=answers, max_error=max_error, doubt=None)


def equal_bursts(photos, burst_size):
    return [index // burst_size for index in range(photos)]


def test_the_bound_by_hand():
    """With no error it solves (1 - p)^n = 0.05. Tables give 39.42% for 1 error in 10."""
    assert error_bound(0, 59) == pytest.approx(100 * (1 - 0.05 ** (1 / 59)))
    assert error_bound(1, 10) == pytest.approx(39.42, abs=0.01)


def test_one_percent_takes_299_right_answers():
    assert math.ceil(math.log(0.05) / math.log(0.99)) == 299
    assert fit(make_answers([0.999] * 299), max_error=1).automated == 100
    assert not fit(make_answers([0.999] * 298), max_error=1).meets_target


def test_with_too_few_answers_it_says_how_many_are_missing():
    threshold = fit(make_answers([0.999] * 100), max_error=1)
    assert threshold.automated == 0
    assert not threshold.is_certified
    assert 199 <= threshold.more_photos <= 220
    assert threshold.least_error == 3  # the bound is 2.95%


def test_modest_scores_do_not_start_the_tests_where_too_few_answers_are():
    answers = make_answers([0.999] * 100 + [0.8] * 250)
    assert fit(answers, max_error=1).automated == 100


def test_more_photos_are_no_remedy_for_sure_mistakes():
    threshold = fit(make_answers([0.99] * 500, wrong=range(0, 500, 10)), max_error=1)
    assert threshold.more_photos is None
    assert "surest answers" in threshold.share


def test_a_burst_counts_once():
    in_300_bursts = make_answers([0.999] * 600, bursts=equal_bursts(600, 2))
    in_200_bursts = make_answers([0.999] * 600, bursts=equal_bursts(600, 3))
    assert fit(in_300_bursts, max_error=1).meets_target
    assert not fit(in_200_bursts, max_error=1).meets_target


def test_a_long_burst_of_mistakes_is_not_hidden_by_counting_once():
    bursts = list(range(60)) + [60] * 40
    answers = make_answers([0.99] * 100, wrong=range(60, 100), bursts=bursts)
    assert not fit(answers, max_error=10).meets_target


def test_the_threshold_stops_above_the_mistakes_and_ignores_what_is_unknown():
    scores = [0.99] * 100 + [0.9] * 20 + [0.6] * 20
    answers = make_answers(scores, wrong=[0, 1, *range(120, 130)], unknown=[0, 1])
    threshold = fit(answers, max_error=5)
    assert 0.6 < threshold.min_score <= 0.9
    assert threshold.automated == 100 * 118 / 140
    assert automation_of(answers, threshold).wrong == 0


def test_several_views_do_not_lend_their_threshold_to_single_photos():
    items = make_answers([0.99] * 80, views=3) + make_answers([0.99] * 20)
    photos = make_answers([0.99] * 260, wrong=range(60))
    threshold = fit_error_threshold(items, photos, max_error=5, doubt=None)
    assert threshold.min_score is None
    assert threshold.automated == 80
    assert "a single photo is always unsure" in threshold.share


def test_the_forecast_of_photos_comes_true_for_an_overconfident_model():
    def overconfident_answers(count):
        scores = np.linspace(0.99, 1, count).round(4)
        wrong = {index for index in range(0, count, 4) if scores[index] < 0.994}
        return make_answers(scores, wrong)

    threshold = fit(overconfident_answers(500), max_error=1)
    assert not threshold.meets_target
    enough_photos = round(1.2 * (500 + threshold.more_photos))
    assert fit(overconfident_answers(enough_photos), max_error=1).meets_target


@pytest.mark.parametrize("overconfidence", [1, 3])
def test_a_limit_is_exceeded_in_at_most_one_of_twenty_draws(overconfidence):
    """Scores are uniform from 0.8 to 1, so the true error above s is overconfidence (1 - s) / 2."""
    rng = np.random.default_rng(0)
    draws = 150
    true_errors = []
    for _ in range(draws):
        scores = rng.uniform(0.8, 1, 500)
        is_wrong = rng.random(500) < overconfidence * (1 - scores)
        wrong = set(np.flatnonzero(is_wrong.repeat(2)).tolist())
        answers = make_answers(scores.repeat(2).tolist(), wrong, bursts=equal_bursts(1000, 2))
        min_score = RiskCurve.of(answers).lowest_score_for(max_error=8)
        if min_score is not None:
            true_errors.append(100 * overconfidence * (1 - min_score) / 2)
    assert len(true_errors) > 5
    assert sum(error > 8 for error in true_errors) <= 0.05 * draws


@given(st.lists(st.tuples(st.floats(0.1, 1), st.booleans()), min_size=1, max_size=80))
def test_the_automatic_answers_keep_the_limit_on_their_own_photos(rows):
    scores, is_wrong = zip(*rows, strict=True)
    answers = make_answers(scores, wrong=np.flatnonzero(is_wrong).tolist())
    for max_error in (20, 50):
        assert automation_of(answers, fit(answers, max_error)).wrong <= max_error


def test_single_photos_do_not_lend_their_threshold_to_several_views():
    """A third of the parts are wrong from their views together, though each view is doubtful."""
    singles = make_answers([0.99] * 200)
    together = make_answers([0.99] * 60, wrong=range(20), bursts=range(200, 260), views=3)
    their_views = make_answers([0.4] * 180, range(60), bursts=[200 + n // 3 for n in range(180)])
    threshold = fit_error_threshold(singles + together, singles + their_views, 5, doubt=None)

    assert threshold.is_certified
    assert threshold.is_sure(0.99, views=1)
    assert not threshold.is_sure(1, views=3)
    assert automation_of(singles + together, threshold).wrong == 0
    assert "always unsure" in threshold.basis


def test_views_that_were_never_tried_together_are_unsure():
    assert not fit(make_answers([0.99] * 100), max_error=5).is_sure(1, views=2)


def draw_bursts(rng, share_right, share_wrong):
    """Return 100 bursts: single right photos, and those shares of bursts of 20 shots."""
    kinds = rng.choice(3, 100, p=[1 - share_right - share_wrong, share_right, share_wrong])
    bursts = np.repeat(np.arange(100), np.where(kinds == 0, 1, 20))
    wrong = set(np.flatnonzero(kinds[bursts] == 2).tolist())
    return make_answers([0.99] * len(bursts), wrong, bursts.tolist())


def test_rare_long_bursts_of_mistakes_count_as_all_their_answers():
    """Of the bursts 1% are wrong, but of the answers 20 in 195."""
    rng = np.random.default_rng(0)
    thresholds = [fit(draw_bursts(rng, 0.04, 0.01), max_error=5) for _ in range(200)]
    assert sum(threshold.is_certified for threshold in thresholds) <= 0.05 * 200


def test_a_certificate_from_photos_without_bursts_says_that_it_covers_none():
    """In 37% of the draws no long burst occurs, and no test could know of them."""
    rng = np.random.default_rng(0)
    thresholds = [fit(draw_bursts(rng, 0, 0.01), max_error=5) for _ in range(200)]
    certified = [threshold for threshold in thresholds if threshold.is_certified]
    assert len(certified) == pytest.approx(200 * 0.99**100, abs=15)
    for threshold in certified:
        assert "no more than 1 photo of one scene" in threshold.basis


@pytest.mark.parametrize(
    ("wrong_answers", "manual"), [("", []), ("x", []), ("xxy", ["x"]), ("xxxyy", ["x", "y"])]
)
def test_an_earlier_threshold_carries_over_without_the_classes_that_break_it(wrong_answers, manual):
    earlier = fit(make_answers([0.9] * 100), max_error=10)
    answers = make_answers([0.95] * (10 + len(wrong_answers)))
    for index, name in enumerate(wrong_answers):
        answers[index] = answers[index]._replace(answer=name)

    threshold = fit_error_threshold(answers, answers, 10, doubt=None, earlier=earlier)
    assert threshold.min_score == earlier.min_score
    assert threshold.manual_classes == manual
    assert threshold.meets_target
    assert not threshold.is_certified
