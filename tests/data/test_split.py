"""The split by photo is stratified, and each class's is independent of the others."""

from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from recil.data.photo import Photo
from recil.data.split import split_photos


def photos_of(class_name, context_sizes):
    photos = []
    for context, size in enumerate(context_sizes):
        for shot in range(size):
            file = f"{class_name}/{context}_{shot}.jpg"
            photos.append(Photo(file, class_name, str(context), None))
    return photos


def held_out(photos):
    return [photo for photo in split_photos(photos) if photo.split == "val"]


def test_an_invar_class_splits_166_to_42():
    counts = Counter(photo.context for photo in held_out(photos_of("bolt", [52] * 4)))
    assert sorted(counts.values()) == [10, 10, 11, 11]


@given(st.lists(st.integers(2, 60), min_size=1, max_size=4))
def test_each_context_gives_its_share(counts):
    val = held_out(photos_of("bolt", counts))
    assert len(val) == max(1, round(sum(counts) / 5))
    for context, count in enumerate(counts):
        expected = count * len(val) / sum(counts)
        actual = sum(photo.context == str(context) for photo in val)
        assert abs(actual - expected) <= 1


def test_a_class_splits_the_same_whatever_else_there_is():
    alone = held_out(photos_of("bolt", [20]))
    with_others = held_out(photos_of("nut", [13]) + photos_of("bolt", [20])[::-1])
    assert set(alone) == {photo for photo in with_others if photo.class_name == "bolt"}
