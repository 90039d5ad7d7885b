"""What `learn` ignores, what it still tells apart, and how it chooses."""

from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
from PIL import Image, ImageDraw

import recil
from recil.classifier.features import LearnedFeatures
from recil.classifier.fit import Examples
from recil.classifier.recipe_search import Recipe, RecipeSearch
from recil.classifier.search_features import is_part_small
from recil.cli.main import main
from recil.config.presets import FIXED_RECIPE
from recil.runner import best_model
from tests.support.runs import small_learn, small_run
from tests.support.station import DATA, RUN, shoot, start_line, update

UNDISTURBED = "pooling=mean,ignore_light=false,ignore_frame=false,ignore_angle=false"


def drawn(seed, colour=(200, 200, 200), half=(14, 14), frame=(96, 72)):
    """A block near the middle of a noisy table."""
    dice = np.random.default_rng(seed)
    photo = Image.fromarray(dice.integers(50, 70, (*frame[::-1], 3), np.uint8))
    x, y = np.array(frame) / 2 + dice.uniform(-6, 6, 2)
    ImageDraw.Draw(photo).rectangle((x - half[0], y - half[1], x + half[0], y + half[1]), colour)
    return photo


def learned(classes, **options):
    for label, (name, look) in enumerate(classes.items()):
        (DATA / name).mkdir(parents=True, exist_ok=True)
        for shot in range(20):
            drawn(100 * label + shot, **look).save(DATA / name / f"{shot}.png")
    return recil.Predictor(
        small_learn(DATA, **{"image_size": 48, "effort": "normal", **options}).folder
    )


def on_new_photos(predictor, name, change=lambda photo: photo, **look):
    """Return how many of 20 photos get their class, and how many are called unknown."""
    found = [predictor.predict(change(drawn(900 + shot, **look))) for shot in range(20)]
    return sum(one.top[0].name == name for one in found), sum(one.is_unknown for one in found)


@pytest.mark.parametrize(
    "classes",
    [
        {"light": {"colour": (200, 200, 200)}, "dark": {"colour": (160, 160, 160)}},
        {"large": {"half": (16, 16)}, "small": {"half": (13, 13)}},
        {"lying": {"half": (18, 7)}, "standing": {"half": (7, 18)}},
    ],
    ids=["shade", "size", "direction"],
)
def test_parts_that_differ_only_in_what_is_disturbed_are_told_apart(classes):
    predictor = learned(classes)
    assert all(on_new_photos(predictor, name, **look)[0] >= 19 for name, look in classes.items())


def test_a_frames_shape_is_not_learned_as_the_class():
    classes = {"a": {}, "b": {"colour": (200, 170, 150), "frame": (96, 54)}}
    assert (
        on_new_photos(learned(classes, method_settings=UNDISTURBED), "b", colour=(200, 170, 150))[0]
        <= 5
    )
    assert on_new_photos(learned(classes), "b", colour=(200, 170, 150))[0] >= 15


@pytest.mark.parametrize(
    "change",
    [
        lambda photo: photo.crop((0, 9, 96, 63)),
        lambda photo: photo.crop((12, 0, 84, 72)),
        lambda photo: photo.point(lambda value: 0.7 * value),
    ],
    ids=["wider", "square", "dimmer"],
)
def test_another_frame_or_light_makes_no_known_part_unknown(change):
    classes = {"red": {"colour": (220, 40, 40)}, "green": {"colour": (40, 220, 40)}}
    plain, robust = learned(classes, method_settings=UNDISTURBED), learned(classes)
    assert on_new_photos(plain, "red", change, **classes["red"])[1] >= 15
    right, refused = on_new_photos(robust, "red", change, **classes["red"])
    assert right == 20
    assert refused <= 2
    assert robust.predict(
        np.random.default_rng(0).integers(0, 256, (72, 96, 3), np.uint8)
    ).is_unknown


def search_among(signals, seed=0, **options):
    """Each pooling's features have a signal of this strength, and noise of their own."""
    labels, dice = np.arange(120) % 2, np.random.default_rng(seed)
    rows = {
        name: dice.normal(size=(120, 1, 8)) + own * labels[:, None, None]
        for name, own in signals.items()
    }
    return RecipeSearch(
        lambda recipe: Examples(rows[recipe.pooling], labels, 2, [8], recipe.shrinkage),
        np.arange(120) // 24,
        signals,
        given=["shrinkage", "ignore_light", "ignore_frame", "ignore_angle"],
        **options,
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
    assert search_among(signals).choose(Recipe(pooling="part")).pooling == chosen


def test_a_small_part_keeps_the_background_from_winning_by_a_little():
    signals, start = {"part": 0.7, "whole": 1, "peaks": 0, "closer": 0}, Recipe(pooling="part")
    searches = (search_among(signals, is_part_small=one) for one in (False, True))
    assert [one.choose(start).pooling for one in searches] == ["whole", "part"]
    photo, same, other = (
        LearnedFeatures([2, 1], {"x": np.array([[1, own, 5]])}) for own in (0, 0.5, 1)
    )
    assert (is_part_small(photo, same), is_part_small(photo, other)) == (False, True)  # 0.89, 0.71


def test_choosing_among_useless_recipes_does_not_inflate_the_accuracy():
    start, best, reported = Recipe(pooling="part"), [], []
    for seed in range(40):
        search = search_among(dict.fromkeys(("part", "whole", "peaks", "closer"), 0), seed)
        search.choose(start)
        best.append(max(search.accuracy(one.logits) for one in search.trials.values()))
        logits = search.trials[search.choose(start)].logits.copy()
        for is_out, own in search.rivals(start, np.arange(120) // 24):
            logits[is_out] = own
        assert (logits.argmax(1) == search.impartial_logits(start).argmax(1)).all()
        reported.append(search.accuracy(logits))
    assert np.mean(best) > 53
    assert np.mean(reported) == pytest.approx(50, abs=2.5)


def test_the_choice_is_printed_and_kept_by_updates_and_a_given_setting_stays(logged):
    first = start_line(effort="normal", method_settings="shrinkage=0.2").results.tasks[0]
    assert "recipes: the model looks at the part (pooling=part), ignores light, frame" in logged()
    assert first.recipe["shrinkage"] == 0.2
    shoot("d", range(10))
    second = update().run.results.tasks[-1]
    assert (second.recipe, second.kind) == (first.recipe, "incremental")
    assert "search/recipes" not in second.metrics
    fresh = small_learn(DATA, method_settings=first.recipe)
    for own, expected in zip(
        *(recil.predict(run, DATA) for run in (RUN, fresh.folder)), strict=True
    ):
        assert own.novelty == pytest.approx(expected.novelty, abs=1e-3)
    assert recil.explain(RUN, count=1).photos[0].attention.shape == (16, 16)
    assert update(effort="low").run.results.tasks[-1].recipe.items() >= FIXED_RECIPE.items()


@pytest.mark.parametrize("options", [{"deploy_precision": "int8"}, {"increments": "1,2"}], ids=str)
def test_a_search_goes_with_int8_and_with_increments(options):
    last = start_line(effort="normal", **options).results.tasks[-1]
    assert (last.precision, last.metrics["accuracy/top1"]) == (
        options.get("deploy_precision", "fp32"),
        100,
    )
    assert not [flag for flag in last.flags if "other programs" not in flag]


def test_a_study_has_the_same_options_and_its_search_sees_no_validation_photo(photos):
    with patch.object(RecipeSearch, "accuracy", lambda search, logits: len(logits)):
        run = small_run(photos, [4, 2], method="layer-lda", effort="normal")
    first, last = run.results.tasks
    assert (first.metrics["search/accuracy"], last.metrics["photos/top1"]) == (32, 12)


def test_high_effort_keeps_a_larger_model_only_if_it_is_better(photos, capsys, monkeypatch):
    tuned = {"effort": None, "method_settings": {"tune": True}}
    variants = [{"image_size": 24}, {"image_size": 16}, tuned]
    monkeypatch.setattr(best_model, "_variants", lambda *_: variants)
    found = iter([80, 90, 90.5])
    monkeypatch.setattr(RecipeSearch, "accuracy", lambda *_: next(found))
    typed = ["learn", str(photos), "--profile", "quick", "--meter", "none", "--out", "best"]
    assert main([*typed, "--effort", "high"]) == 0
    rows = [
        line for line in capsys.readouterr().out.splitlines() if " px, " in line and "|" in line
    ]
    assert ["chosen" in row for row in rows] == [False, True, False, False]
    assert "tuned" in rows[-1]
    results = recil.update("best").run.results
    assert (results.settings["image_size"], len(results.jobs)) == (24, 4)
    assert not list(Path("home/runs").iterdir())
