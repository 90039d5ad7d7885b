"""What `learn` ignores, what it still tells apart, and what becomes of its recipe."""

import numpy as np
import pytest
from PIL import Image, ImageDraw

import recil
from recil.config.presets import FIXED_RECIPE
from tests.support.runs import own_flags, small_learn, small_run
from tests.support.station import DATA, RUN, shoot, start_classifier, update

UNDISTURBED = "pooling=mean,ignore_light=false,ignore_frame=false,ignore_angle=false"


def draw_block(seed, colour=(200, 200, 200), half_size=(14, 14), frame=(96, 72)):
    """Return a photo of a block near the middle of a noisy table."""
    rng = np.random.default_rng(seed)
    width, height = frame
    photo = Image.fromarray(rng.integers(50, 70, (height, width, 3), np.uint8))
    centre = np.array(frame) / 2 + rng.uniform(-6, 6, 2)
    ImageDraw.Draw(photo).rectangle((*(centre - half_size), *(centre + half_size)), colour)
    return photo


def learn_blocks(looks, out="run", **options):
    """Learn 20 photos of each class, which `looks` maps to the options of `draw_block`."""
    for label, (name, look) in enumerate(looks.items()):
        (DATA / name).mkdir(parents=True, exist_ok=True)
        for shot in range(20):
            draw_block(100 * label + shot, **look).save(DATA / name / f"{shot}.png")
    return small_learn(DATA, image_size=48, effort="normal", out=out, **options)


def twenty_new_photos(**look):
    return [draw_block(900 + shot, **look) for shot in range(20)]


def predict(run, photos):
    predictor = recil.Predictor(run.folder)
    return [predictor.predict(photo) for photo in photos]


def count_named(name, predictions):
    return sum(prediction.top[0].name == name for prediction in predictions)


def count_unknown(predictions):
    return sum(prediction.is_unknown for prediction in predictions)


@pytest.mark.parametrize(
    "looks",
    [
        {"light": {"colour": (200, 200, 200)}, "dark": {"colour": (160, 160, 160)}},
        {"large": {"half_size": (16, 16)}, "small": {"half_size": (13, 13)}},
        {"lying": {"half_size": (18, 7)}, "standing": {"half_size": (7, 18)}},
    ],
    ids=["shade", "size", "direction"],
)
def test_parts_that_differ_only_in_what_is_disturbed_are_told_apart(looks):
    run = learn_blocks(looks)
    for name, look in looks.items():
        assert count_named(name, predict(run, twenty_new_photos(**look))) >= 18


def test_a_frames_shape_is_not_learned_as_the_class():
    beige = (200, 170, 150)
    looks = {"a": {}, "b": {"colour": beige, "frame": (96, 54)}}
    undisturbed = learn_blocks(looks, out="undisturbed", method_settings=UNDISTURBED)
    # With random weights, the mean over a photo is little but the block's share of the frame.
    robust = learn_blocks(looks, method_settings="pooling=part")

    in_the_frame_of_a = twenty_new_photos(colour=beige)
    assert count_named("b", predict(undisturbed, in_the_frame_of_a)) <= 5
    assert count_named("b", predict(robust, in_the_frame_of_a)) >= 15


RED_AND_GREEN = {"red": {"colour": (220, 40, 40)}, "green": {"colour": (40, 220, 40)}}


@pytest.mark.parametrize(
    "change",
    [
        lambda photo: photo.crop((0, 9, 96, 63)),
        lambda photo: photo.crop((12, 0, 84, 72)),
        lambda photo: photo.point(lambda value: 0.7 * value),
    ],
    ids=["wider", "square", "dimmer"],
)
def test_another_frame_or_light_changes_no_parts_name(change, copy_of):
    photos = [change(photo) for photo in twenty_new_photos(**RED_AND_GREEN["red"])]
    assert count_named("red", predict(copy_of(learn_blocks, RED_AND_GREEN), photos)) == 20


def test_dimmer_light_makes_no_known_part_unknown(copy_of):
    photos = twenty_new_photos(**RED_AND_GREEN["red"])
    dimmer = [photo.point(lambda value: 0.7 * value) for photo in photos]
    undisturbed = copy_of(learn_blocks, RED_AND_GREEN, "undisturbed", method_settings=UNDISTURBED)
    assert count_unknown(predict(undisturbed, dimmer)) >= 15
    assert count_unknown(predict(copy_of(learn_blocks, RED_AND_GREEN), dimmer)) <= 2


def test_noise_is_still_unknown(copy_of):
    noise = np.random.default_rng(0).integers(0, 256, (72, 96, 3), np.uint8)
    (prediction,) = predict(copy_of(learn_blocks, RED_AND_GREEN), [noise])
    assert prediction.is_unknown


def test_updates_keep_the_recipe_and_a_given_setting_stays(monkeypatch):
    first = start_classifier(effort="normal", method_settings="shrinkage=0.2").results.tasks[0]
    assert first.recipe["shrinkage"] == 0.2

    shoot("d", range(10))
    with monkeypatch.context() as later_release:
        later_release.setitem(FIXED_RECIPE, "pooling", "whole")
        second = update().run.results.tasks[-1]
    assert second.recipe == first.recipe
    assert second.kind == "incremental"

    fresh = small_learn(DATA, effort="normal", method_settings="shrinkage=0.2")
    expected = [prediction.novelty for prediction in recil.predict(fresh.folder, DATA)]
    novelties = [prediction.novelty for prediction in recil.predict(RUN, DATA)]
    assert novelties == pytest.approx(expected, abs=1e-3)
    assert recil.explain(RUN, count=1).photos[0].attention.shape == (16, 16)

    third = update(effort="low").run.results.tasks[-1]
    assert third.recipe.items() >= FIXED_RECIPE.items()


@pytest.mark.parametrize(
    ("options", "precision"),
    [({"deploy_precision": "int8"}, "int8"), ({"increments": "1,2"}, "fp32")],
    ids=["int8", "increments"],
)
def test_the_recipe_goes_with_int8_and_with_increments(options, precision):
    run = start_classifier(effort="normal", **options)
    last = run.results.tasks[-1]
    assert last.precision == precision
    assert last.metrics["accuracy/top1"] == 100
    assert not set(last.flags) & set(own_flags(run))


def test_a_study_has_the_same_recipe_and_scores_on_its_validation_photos(photos):
    run = small_run(photos, [4, 2], method="layer-lda", effort="normal")
    first, last = run.results.tasks
    assert first.recipe.items() >= FIXED_RECIPE.items()
    assert last.metrics["photos/top1"] == 6 * 2
