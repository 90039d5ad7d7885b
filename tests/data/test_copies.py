"""A copy or a neighbouring frame, as against another photo of the same part."""

import io
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageOps

from recil.data.bursts import Bursts, find_bursts
from recil.data.copies import find_changed_copies, links_by_name
from recil.data.folds import assign_folds
from recil.data.near_duplicates import (
    has_fixed_camera,
    near_duplicate_links,
    near_duplicates,
    thumbnails_of,
)
from recil.data.photo import Photo
from recil.data.series import with_series
from recil.data.sessions import in_order_of_capture
from tests.support.bricks import brick


def scene(seed):
    cells = np.random.default_rng(seed).integers(0, 256, (14, 14, 3), np.uint8)
    return Image.fromarray(cells).resize((120, 120))


def thumbnails(images):
    return thumbnails_of(np.asarray(image) for image in images)


def named_photos(files):
    return [Photo(file, "a", None, None) for file in files]


def numbered_photos(count, first=0):
    return named_photos(f"{number}.jpg" for number in range(first, first + count))


def burst_numbers(photos, images):
    return find_bursts(photos, lambda _: thumbnails(images)).numbers


def recompressed(image):
    content = io.BytesIO()
    image.save(content, "JPEG", quality=40)
    return Image.open(content)


CHANGES = {
    "resized": lambda image: image.resize((70, 70)),
    "shifted": lambda image: image.rotate(0, translate=(4, -3)),
    "cropped": lambda image: image.crop((5, 3, 120, 120)),
    "darker": lambda image: image.point(lambda level: 0.7 * level),
    "recompressed": recompressed,
    "mirrored": ImageOps.mirror,
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_a_changed_copy_is_found_and_no_other_photo(change):
    originals = [scene(seed) for seed in range(20)]
    changed = [change(image) for image in [*originals[:10], scene(99)]]

    matches = near_duplicates(thumbnails(changed), thumbnails(originals))
    pairs = [(match.first, match.second) for match in matches]
    assert pairs == [(index, index) for index in range(10)]


def test_one_background_with_a_small_part_in_another_place_is_no_copy():
    background = scene(0).point(lambda level: 100 + level // 4)
    images = []
    for left in range(15, 95, 10):
        image = background.copy()
        image.paste((10, 10, 10), (left, 50, left + 12, 62))
        images.append(image)

    assert has_fixed_camera(thumbnails(images))
    assert near_duplicate_links(thumbnails(images)) == []


def test_photos_of_different_scenes_have_no_fixed_camera():
    assert not has_fixed_camera(thumbnails(scene(seed) for seed in range(8)))


def test_a_small_nut_on_a_plain_ground_is_no_copy_of_a_small_ring():
    ground = (150, 150, 150)
    metal = (20, 20, 20)
    nut = Image.new("RGB", (256, 256), ground)
    ImageDraw.Draw(nut).regular_polygon((120, 130, 24), 6, fill=metal)
    ring = Image.new("RGB", (256, 256), ground)
    ImageDraw.Draw(ring).circle((130, 120), 22, metal)
    ImageDraw.Draw(ring).circle((130, 120), 7, ground)

    matches = near_duplicates(thumbnails([nut]), thumbnails([ring, nut]))
    assert [match.second for match in matches] == [1]


@pytest.mark.parametrize("angle", [None, 0], ids=["loose", "in a fixture"])
def test_a_plain_part_under_a_fixed_camera_is_neither_copied_nor_one_burst(angle):
    train_images = [brick(seed, angle=angle) for seed in range(60)]
    train_photos = numbered_photos(60)
    train_thumbnails = thumbnails(train_images)
    test_photos = numbered_photos(20, first=60)
    test_thumbnails = thumbnails(brick(seed, angle=angle) for seed in range(60, 80))

    # By their pixels alone, most test photos are near-duplicates.
    matched = {match.first for match in near_duplicates(test_thumbnails, train_thumbnails)}
    assert len(matched) > 10
    assert find_changed_copies(test_photos, test_thumbnails, train_photos, train_thumbnails) == {}
    assert len(set(burst_numbers(train_photos, train_images))) > 45


def test_neighbouring_frames_of_a_fixed_camera_are_a_burst():
    bursts = [frame // 4 for frame in range(24)]
    images = [brick(seed, studs=1 + burst, angle=20 * burst) for seed, burst in enumerate(bursts)]
    assert burst_numbers(numbered_photos(24), images) == bursts


def test_photos_whose_times_are_far_apart_are_no_burst_however_alike():
    times_s = (0, 5, 60)
    photos = [
        replace(photo, taken_s=time_s)
        for photo, time_s in zip(numbered_photos(3), times_s, strict=True)
    ]
    assert burst_numbers(photos, [scene(0)] * 3) == [0, 0, 1]


def test_augmented_copies_are_known_by_their_names():
    files = [
        "IMG_7_jpg.rf.0a1b2c3d.jpg",
        "IMG_8_jpg.rf.0a1b2c3d.jpg",
        "IMG_7_jpg.rf.99ffee00.jpg",
        "part.png",
        "part_flip_aug2.png",
        "mon/1.png",
        "tue/1.png",
        "carrot.png",
        "car.png",
    ]
    assert list(links_by_name(named_photos(files))) == [(0, 2), (3, 4)]


def test_a_name_that_sounds_augmented_is_no_copy_without_its_original():
    files = ["side_mirror_1.png", "side_mirror_2.png", "kappe_rot_1.png"]
    assert list(links_by_name(named_photos(files))) == []


def test_the_number_that_counts_the_photos_orders_them():
    files = ["exp2_num_10.jpg", "exp1_num_11.jpg", "exp2_num_30.jpg", "exp1_num_32.jpg"]
    ordered = in_order_of_capture(named_photos(sorted(files)))
    assert [photo.file for photo in ordered] == files


def shuffled_series():
    """Return the series of each of 40 photos, and features that are similar within a series."""
    rng = np.random.default_rng(0)
    series = rng.permutation(np.arange(40) % 5)
    centres = rng.normal(size=(5, 200))
    return series, centres[series] + 0.5 * rng.normal(size=(40, 200))


def bursts_with_series(features, hand_held):
    single_photos = Bursts(list(range(40)), hand_held)
    return with_series(single_photos, numbered_photos(40), features, max_distance=0.5).numbers


def test_a_hand_held_series_stays_in_one_fold_in_any_order_of_names():
    series, features = shuffled_series()
    bursts = bursts_with_series(features, hand_held=["a"])

    folds = assign_folds(numbered_photos(40), bursts, "session").numbers
    assert len(set(zip(series, folds, strict=True))) == 5
    assert len(set(folds)) == 5


def test_a_fixed_camera_has_no_series():
    _, features = shuffled_series()
    assert bursts_with_series(features, hand_held=[]) == list(range(40))


def test_a_class_whose_photos_are_all_similar_has_no_series():
    _, features = shuffled_series()
    assert bursts_with_series(features + 9, hand_held=["a"]) == list(range(40))
