from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from recil.data.photo import Photo
from recil.data.split import split_photos


def make(class_name, counts):
    return [
        Photo(f"{class_name}/{context}_{shot}.jpg", class_name, str(context), None)
        for context, count in enumerate(counts)
        for shot in range(count)
    ]


def held_out(photos):
    return [photo for photo in split_photos(photos) if photo.split == "val"]


def test_an_invar_class_splits_166_to_42():
    counts = Counter(photo.context for photo in held_out(make("bolt", [52] * 4)))
    assert sorted(counts.values()) == [10, 10, 11, 11]


@given(st.lists(st.integers(2, 60), min_size=1, max_size=4))
def test_each_context_gives_its_share(counts):
    val = held_out(make("bolt", counts))
    assert len(val) == max(1, round(sum(counts) / 5))
    for context, count in enumerate(counts):
        share = count * len(val) / sum(counts)
        assert abs(sum(photo.context == str(context) for photo in val) - share) <= 1


def test_a_class_splits_the_same_whatever_else_there_is():
    alone = held_out(make("bolt", [20]))
    in_company = held_out(make("nut", [13]) + make("bolt", [20])[::-1])
    assert set(alone) == {photo for photo in in_company if photo.class_name == "bolt"}
