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
from recil.reports.explain.explanation import Confusion, confusions, telling_photos
from tests.support.outputs import read_csv
from tests.support.runs import series, small_run


class Channels(Backbone):
    """Its map is some of the image's channels."""

    def __init__(self, *channels, hides_map=False):
        super().__init__()
        self.channels, self.width, self.hides_map = list(channels), len(channels), hides_map

    def forward(self, images):
        own = F.avg_pool2d(images[:, self.channels], 4)
        return Features(own.mean((2, 3)), [own.clone() if self.hides_map else own])


def heads():
    linear, cosine = nn.Linear(2, 2, bias=False), NearestMeanHead(2, 2)
    linear.weight.data = cosine.means.data = torch.eye(2)
    return linear, cosine


@pytest.mark.parametrize("head", heads(), ids=["linear", "cosine"])
@pytest.mark.parametrize(
    "backbone",
    [Channels(0, 1), Branches([Channels(0), Channels(1)]), Channels(0, 1, hides_map=True)],
    ids=["plain", "branches", "occlusion"],
)
def test_each_class_lights_up_its_own_patch(backbone, head):
    image = torch.zeros(3, 28, 28)
    image[0, :12, :12] = image[1, 16:, 16:] = 1
    first, second = (activation_map(Classifier(backbone, head), image, n).weights for n in (0, 1))
    assert first[:14, :14].sum() / first.sum() > 0.9
    assert second[14:, 14:].sum() / second.sum() > 0.9


def test_pairs_count_both_ways_and_their_surest_mistakes_are_shown():
    truths, answers = "aaabbccc", "abbabaca"
    assert confusions(truths, answers) == [
        Confusion("a", "b", 2, 3, 1, 2),
        Confusion("c", "a", 2, 3, 0, 3),
    ]
    assert len(confusions("ab", "ba")) == 1
    assert telling_photos(truths, answers, [9, 1, 3, 2, 9, 5, 9, 4], count=3) == [2, 5, 3]
    assert telling_photos("abc", "abc", [0.9, 0.5, 0.7], count=2) == [1, 2]


@pytest.mark.parametrize(
    ("method", "backbone"),
    [*((name, "tiny") for name in BUILT_IN_METHODS), ("der", "timm:test_vit")],
)
def test_every_method_is_explained(method, backbone, photos):
    run = small_run(
        photos, [2, 1], method=method, backbone=backbone, image_size=32, epoch_scale=0.01
    )
    found = recil.explain(run.folder, count=1)
    wrong = sum(pair.first_as_second + pair.second_as_first for pair in found.confusions)
    assert 100 - 100 * wrong / 6 == pytest.approx(series(run, "accuracy/top1")[-1])
    assert found.photos[0].maps[0].weights.max() == 1
    assert (found.photos[0].technique == "occlusion") == (backbone != "tiny")
    assert len(read_csv(found.folder / "confusions.csv")) == len(found.confusions)
    assert Image.open(found.folder / "maps.png").width > 500


def test_chosen_photos_need_no_data(photos):
    data = shutil.copytree(photos, "data")
    run = small_run(data, [2], method="simplecil")
    shutil.rmtree(data)
    with pytest.raises(InputError, match="does not exist"):
        recil.explain(run.folder)
    shutil.copy(photos / "b/0.png", r"$\frac$.png")
    (photo,) = recil.explain(run.folder, r"$\frac$.png", out="maps").photos
    assert [(one.role, one.name) for one in photo.maps] == [("answer", "b"), ("runner-up", "a")]
    assert Path("maps/maps.png").exists()
