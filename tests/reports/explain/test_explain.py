"""Class activation maps and confused pairs: on known values, and for every built-in method."""

import shutil
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from PIL import Image
from torch import nn

import recil
from recil.config.presets import BUILT_IN_METHODS
from recil.errors import InputError
from recil.models.backbone import Backbone, Classifier, Features
from recil.models.branches import Branches
from recil.models.heads import NearestMeanHead
from recil.reports.explain.activation import activation_map
from recil.reports.explain.explanation import Confusion, choose_photos_to_show, find_confusions
from tests.support.learning import TRANSFORMER_METHODS
from tests.support.outputs import read_csv
from tests.support.runs import series, small_run

# The classes of eight photos, one letter each.
TRUTHS = "aaabbccc"
ANSWERS = "abbabaca"


class ChannelBackbone(Backbone):
    """Its feature map is some of the image's channels. A hidden map gets no gradient."""

    def __init__(self, *channels, hides_map=False):
        super().__init__()
        self.channels = list(channels)
        self.width = len(channels)
        self.hides_map = hides_map

    def forward(self, images):
        feature_map = F.avg_pool2d(images[:, self.channels], 4)
        pooled = feature_map.mean((2, 3))
        return Features(pooled, [feature_map.clone() if self.hides_map else feature_map])


def linear_identity_head():
    head = nn.Linear(2, 2, bias=False)
    head.weight.data = torch.eye(2)
    return head


def cosine_identity_head():
    head = NearestMeanHead(2, 2)
    head.means.data = torch.eye(2)
    return head


@pytest.mark.parametrize("make_head", [linear_identity_head, cosine_identity_head])
@pytest.mark.parametrize(
    "backbone",
    [
        pytest.param(ChannelBackbone(0, 1), id="plain"),
        pytest.param(Branches([ChannelBackbone(0), ChannelBackbone(1)]), id="branches"),
        pytest.param(ChannelBackbone(0, 1, hides_map=True), id="occlusion"),
    ],
)
def test_each_class_lights_up_its_own_patch(backbone, make_head):
    image = torch.zeros(3, 28, 28)
    image[0, :12, :12] = 1
    image[1, 16:, 16:] = 1
    network = Classifier(backbone, make_head())

    top_left = activation_map(network, image, label=0).weights
    bottom_right = activation_map(network, image, label=1).weights

    assert top_left[:14, :14].sum() / top_left.sum() > 0.9
    assert bottom_right[14:, 14:].sum() / bottom_right.sum() > 0.9


def test_a_pair_counts_the_mistakes_of_both_directions():
    assert find_confusions(TRUTHS, ANSWERS) == [
        Confusion("a", "b", first_as_second=2, first_photos=3, second_as_first=1, second_photos=2),
        Confusion("c", "a", first_as_second=2, first_photos=3, second_as_first=0, second_photos=3),
    ]


def test_a_pair_with_equal_mistakes_is_listed_once():
    assert len(find_confusions("ab", "ba")) == 1


def test_the_pairs_take_turns_to_show_their_most_confident_mistakes():
    scores = [9, 1, 3, 2, 9, 5, 9, 4]
    assert choose_photos_to_show(TRUTHS, ANSWERS, scores, count=3) == [2, 5, 3]


def test_without_mistakes_the_least_confident_photos_are_shown():
    assert choose_photos_to_show("abc", "abc", [0.9, 0.5, 0.7], count=2) == [1, 2]


CONVOLUTIONAL_METHODS = [name for name in BUILT_IN_METHODS if name not in TRANSFORMER_METHODS]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "backbone", "technique"),
    [
        *[(method, "tiny", "class activation") for method in CONVOLUTIONAL_METHODS],
        *[(method, "timm:test_vit", "occlusion") for method in TRANSFORMER_METHODS],
        ("der", "timm:test_vit", "occlusion"),
    ],
)
def test_every_method_is_explained(method, backbone, technique, photos):
    run = small_run(
        photos, [2, 1], method=method, backbone=backbone, image_size=32, epoch_scale=0.01
    )
    explanation = recil.explain(run.folder, count=1)

    mistakes = sum(pair.mistakes for pair in explanation.confusions)
    assert 100 - 100 * mistakes / 6 == pytest.approx(series(run, "accuracy/top1")[-1])
    (photo,) = explanation.photos
    assert photo.maps[0].weights.max() == 1
    assert photo.technique == technique
    assert len(read_csv(explanation.folder / "confusions.csv")) == len(explanation.confusions)
    assert Image.open(explanation.folder / "maps.png").width > 500


def test_chosen_photos_need_no_data(photos):
    data = shutil.copytree(photos, "data")
    run = small_run(data, [2], method="simplecil")
    shutil.rmtree(data)
    with pytest.raises(InputError, match="does not exist"):
        recil.explain(run.folder)

    name_like_a_formula = r"$\frac$.png"  # matplotlib must not parse it
    shutil.copy(photos / "b/0.png", name_like_a_formula)
    (photo,) = recil.explain(run.folder, name_like_a_formula, out="maps").photos

    classes_by_role = [(activation.role, activation.name) for activation in photo.maps]
    assert classes_by_role == [("answer", "b"), ("runner-up", "a")]
    assert Path("maps/maps.png").exists()
