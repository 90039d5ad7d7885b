"""How the search chooses among recipes, on made-up features."""

import numpy as np
import pytest

from recil.classifier.features import LearnedFeatures
from recil.classifier.fit import TrainingExamples
from recil.classifier.prepared_search import is_part_small
from recil.classifier.recipe import Recipe
from recil.classifier.recipe_search import RecipeSearch

LABELS = np.arange(120) % 2
FOLDS = np.arange(120) // 24


def search_among(signals, seed=0, is_part_small=False):
    """Each pooling's features have a signal of this strength, and noise of their own."""
    rng = np.random.default_rng(seed)
    features = {
        pooling: rng.normal(size=(120, 1, 8)) + signal * LABELS[:, None, None]
        for pooling, signal in signals.items()
    }

    def examples_for(recipe):
        return TrainingExamples(
            features[recipe.pooling], LABELS, classes=2, part_widths=[8], shrinkage=recipe.shrinkage
        )

    return RecipeSearch(
        Recipe(pooling="part"),
        examples_for,
        labels=LABELS,
        folds=FOLDS,
        poolings=signals,
        given=["shrinkage", "ignore_light", "ignore_frame", "ignore_angle"],
        is_part_small=is_part_small,
    )


@pytest.mark.parametrize(
    ("signals", "chosen"),
    [
        ({"part": 9, "whole": 9, "peaks": 9, "closer": 9}, "part"),
        ({"part": 0.3, "whole": 9, "peaks": 9, "closer": 9}, "whole"),
        ({"part": 0.3, "whole": 0, "peaks": 0, "closer": 9}, "closer"),
    ],
)
def test_another_recipe_wins_only_if_it_is_better(signals, chosen):
    assert search_among(signals).choose().pooling == chosen


def test_a_small_part_keeps_the_background_from_winning_by_a_little():
    signals = {"part": 0.7, "whole": 1, "peaks": 0, "closer": 0}
    assert search_among(signals, is_part_small=False).choose().pooling == "whole"
    assert search_among(signals, is_part_small=True).choose().pooling == "part"


def test_a_part_is_small_if_its_first_features_are_unlike_the_photos():
    def features(first_stage):
        return LearnedFeatures(part_widths=[2, 1], plain={"digest": np.array([[*first_stage, 5]])})

    whole = features([1, 0])
    assert not is_part_small(whole, features([1, 0.5]))  # a cosine of 0.89
    assert is_part_small(whole, features([1, 1]))  # 0.71


def test_choosing_among_useless_recipes_does_not_inflate_the_accuracy():
    best_accuracies = []
    reported_accuracies = []
    for seed in range(40):
        search = search_among({"part": 0, "whole": 0, "peaks": 0, "closer": 0}, seed)
        logits = search.trials[search.choose()].logits.copy()
        for in_fold, rival_logits in search.rival_logits(FOLDS):
            logits[in_fold] = rival_logits
        assert (logits.argmax(1) == search.nested_logits().argmax(1)).all()

        accuracies = [search.balanced_accuracy(trial.logits) for trial in search.trials.values()]
        best_accuracies.append(max(accuracies))
        reported_accuracies.append(search.balanced_accuracy(logits))

    assert np.mean(best_accuracies) > 53
    assert np.mean(reported_accuracies) == pytest.approx(50, abs=2.5)
