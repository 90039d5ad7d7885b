"""A copy or a neighbouring frame, as against another photo of the same part."""

import io
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageOps

from recil.data.bursts import Bursts, find_bursts
from recil.data.copies import changed_copies, links_by_name
from recil.data.folds import assign_folds
from recil.data.likeness import (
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


def small(images):
    return thumbnails_of(map(np.asarray, images))


def named(*files):
    return [Photo(file, "a", None, None) for file in files]


def numbered(count, first=0):
    return named(*(f"{number}.jpg" for number in range(first, first + count)))


def bursts_of(photos, images):
    return find_bursts(photos, lambda _: small(images)).numbers


def recompressed(photo):
    photo.save(content := io.BytesIO(), "JPEG", quality=40)
    return Image.open(content)


@pytest.mark.parametrize(
    "change",
    [
        lambda photo: photo.resize((70, 70)),
        lambda photo: photo.rotate(0, translate=(4, -3)),
        lambda photo: photo.crop((5, 3, 120, 120)),
        lambda photo: photo.point(lambda value: 0.7 * value),
        recompressed,
        ImageOps.mirror,
    ],
)
def test_a_changed_copy_is_found_and_no_other_photo(change):
    originals = [scene(seed) for seed in range(20)]
    found = near_duplicates(small(map(change, [*originals[:10], scene(99)])), small(originals))
    assert [match[:2] for match in found] == [(at, at) for at in range(10)]


def test_one_background_with_a_small_part_in_another_place_is_no_copy():
    photos = [scene(0).point(lambda value: 100 + value // 4) for _ in range(8)]
    for at, photo in enumerate(photos):
        photo.paste((10, 10, 10), (15 + 10 * at, 50, 27 + 10 * at, 62))
    assert (has_fixed_camera(small(photos)), near_duplicate_links(small(photos))) == (True, [])
    assert not has_fixed_camera(small(map(scene, range(8))))


def test_a_small_nut_on_a_plain_ground_is_no_copy_of_a_small_ring():
    nut, ring = (Image.new("RGB", (256, 256), (150,) * 3) for _ in range(2))
    ImageDraw.Draw(nut).regular_polygon((120, 130, 24), 6, fill=(20,) * 3)
    ImageDraw.Draw(ring).circle((130, 120), 22, (20,) * 3)
    ImageDraw.Draw(ring).circle((130, 120), 7, (150,) * 3)
    assert [match[1] for match in near_duplicates(small([nut]), small([ring, nut]))] == [1]


@pytest.mark.parametrize("angle", [None, 0], ids=["loose", "in a fixture"])
def test_a_plain_part_under_a_fixed_camera_is_neither_copied_nor_one_burst(angle):
    train, test = ([brick(seed, angle=angle) for seed in range(at, at + 60)] for at in (0, 60))
    assert len({match[0] for match in near_duplicates(small(test), small(train))}) > 30
    assert changed_copies(numbered(60, 60), small(test), numbered(60), small(train)) == {}
    assert len({*bursts_of(numbered(60), train)}) > 45


def test_neighbouring_frames_of_a_fixed_camera_are_a_burst():
    frames = [brick(shot, studs=1 + shot // 4, angle=20 * (shot // 4)) for shot in range(24)]
    assert bursts_of(numbered(24), frames) == [shot // 4 for shot in range(24)]


def test_photos_whose_times_are_far_apart_are_no_burst_however_alike():
    photos = [replace(one, taken_s=at) for one, at in zip(numbered(3), (0, 5, 60), strict=True)]
    assert bursts_of(photos, [scene(0)] * 3) == [0, 0, 1]


def test_augmented_copies_are_known_by_their_names():
    photos = named(
        *("IMG_7_jpg.rf.0a1b2c3d.jpg", "IMG_8_jpg.rf.0a1b2c3d.jpg", "IMG_7_jpg.rf.99ffee00.jpg"),
        *("part.png", "part_flip_aug2.png", "mon/1.png", "tue/1.png", "carrot.png", "car.png"),
    )
    assert [*links_by_name(photos)] == [(0, 2), (3, 4)]
    assert not [*links_by_name(named("side_mirror_1.png", "side_mirror_2.png", "kappe_rot_1.png"))]


def test_the_number_that_counts_the_photos_orders_them():
    files = ["exp2_num_10.jpg", "exp1_num_11.jpg", "exp2_num_30.jpg", "exp1_num_32.jpg"]
    assert [one.file for one in in_order_of_capture(named(*sorted(files)))] == files


def test_a_hand_held_series_stays_in_one_fold_in_any_order_of_names():
    dice = np.random.default_rng(0)
    series, photos = dice.permutation(np.arange(40) % 5), numbered(40)
    features = dice.normal(size=(5, 200))[series] + 0.5 * dice.normal(size=(40, 200))
    found = with_series(Bursts([*range(40)], ["a"]), photos, features, 0.5).numbers
    folds = assign_folds(photos, found, "session").numbers
    assert (len({*zip(series, folds, strict=True)}), len({*folds})) == (5, 5)
    for hand_held, rows in (([], features), (["a"], features + 9)):  # fixed, and all alike
        assert with_series(Bursts([*range(40)], hand_held), photos, rows, 0.5).numbers == [
            *range(40)
        ]
