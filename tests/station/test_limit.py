"""How people's decisions break and certify the limit on wrong answers."""

import random

import pytest

from recil.station.limit import Evidence, judge_limit
from recil.station.sequential import LimitProof, RiseDetector


def evidence(outcomes, is_check=True, task=0, first=1, step=1, answer="bolt", **more):
    numbers = range(first, first + step * len(outcomes), step)
    return [
        Evidence(number, task, answer, is_check, outcome, **more)
        for number, outcome in zip(numbers, outcomes, strict=True)
    ]


def judged(items, task=0, is_certified=False):
    return judge_limit(items, task, max_error=10, is_certified=is_certified)


def share_of_streams(test, error_rate, streams=400):
    """Return in how many streams of 1,000 trials a test ever holds."""
    rng = random.Random(1)
    return (
        sum(test(rng.random() < error_rate for _ in range(1000)) for _ in range(streams)) / streams
    )


@pytest.mark.parametrize("limit", [0.01, 0.1, 0.3])
def test_at_the_limit_both_tests_err_in_at_most_5_percent_of_long_streams(limit):
    def raises_alarm(failures):
        detector = RiseDetector(limit)
        return any(detector.add(has_failed) or detector.has_risen for has_failed in failures)

    def certifies(failures):
        proof = LimitProof(limit)
        return any(proof.add(has_failed) or proof.is_complete for has_failed in failures)

    # Twice the standard error of 400 streams is 2 points.
    assert share_of_streams(raises_alarm, limit) <= 0.05 + 0.02
    assert share_of_streams(certifies, limit) <= 0.05 + 0.02
    assert share_of_streams(certifies, limit / 20, streams=20) >= 0.9


def test_nine_mistakes_in_a_row_break_a_limit_of_10_percent_and_eight_do_not():
    # Each multiplies the ratio by 0.25 / 0.1, and 2.5^8 < 2000 < 2.5^9.
    assert judged(evidence(["wrong"] * 2), is_certified=True).state == "certified"
    assert judged(evidence(["wrong"] * 8), is_certified=True).state == "estimated"
    assert judged(evidence(["wrong"] * 9), is_certified=True).state == "broken"


def test_the_alarm_gives_the_figures_that_raised_it():
    verdict = judged(evidence(["right"] * 170 + ["wrong"] * 9))
    assert verdict.explanation.startswith(
        "In a run of 9 spot checks, 9 were wrong, and the limit is 10%"
    )


@pytest.mark.parametrize(("step", "state"), [(4, "broken"), (10, "estimated")])
def test_corrections_count_against_all_automatic_answers(step, state):
    assert judged(evidence(["wrong"] * 40, is_check=False, step=step)).state == state


def test_spot_checks_alone_can_break_the_limit():
    verdict = judged(evidence(["wrong", "right", "right"] * 20, step=50))
    assert verdict.state == "broken"
    assert "spot checks, " in verdict.explanation


def test_forty_right_spot_checks_certify_it_and_confirmations_do_not():
    # (1.1^n + (0.96 / 0.9)^n + (0.93 / 0.9)^n) / 3 first reaches 20 at n = 40.
    assert judged(evidence(["right"] * 39)).state == "estimated"
    assert judged(evidence(["right"] * 40)).state == "certified"
    assert judged(evidence(["right"] * 500, is_check=False)).state == "estimated"


@pytest.mark.parametrize("skipped", ["waiting", "unclear", "lost"])
def test_doing_only_the_easy_spot_checks_certifies_nothing(skipped):
    assert judged(evidence(["right", "right", "right", skipped] * 50)).state == "estimated"


def test_another_model_needs_its_own_spot_checks():
    verdict = judged(evidence(["right"] * 50, task=0), task=1)
    assert verdict.state == "estimated"
    assert verdict.checked == 0


def test_a_breach_outlasts_silence_and_ends_with_a_certificate():
    long_ago = evidence(["wrong"], is_check=False, answer="washer")
    breach = evidence(["wrong"] * 9, is_check=False, first=500)
    much_later = evidence(["right"] * 40, first=100_000)

    verdict = judged(long_ago + breach + much_later[:39], is_certified=True)
    assert verdict.state == "broken"
    assert verdict.mistaken_classes == {"bolt"}
    verdict = judged(long_ago + breach + much_later)
    assert verdict.state == "certified"
    assert verdict.mistaken_classes == set()


@pytest.mark.parametrize(("is_taught", "state"), [(True, "estimated"), (False, "broken")])
def test_no_test_photos_outweigh_a_breach_and_only_a_lesson_may_mend_it(is_taught, state):
    breach = evidence(["wrong"] * 9, is_check=False, is_taught=is_taught)
    assert judged(breach, task=1, is_certified=True).state == state
