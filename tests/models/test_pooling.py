import numpy as np
import pytest
import torch
import torch.nn.functional as F

from recil.inference.extractor import Extractor
from recil.models.all_depths import AllDepths
from recil.models.backbone import Backbone, Classifier, Features
from recil.models.normalise import Normalise
from recil.models.resnet import tiny


class Colours(Backbone):
    """Its maps are the photo's own colours, from 0 to 1, at three scales."""

    mean = (0, 0, 0)
    std = (1, 1, 1)

    def forward(self, images):
        return Features(images.mean((2, 3)), [F.avg_pool2d(images, px) for px in (4, 8, 16)])


def padded(photo, size_px=192):
    square = np.full((size_px, size_px, 3), 128, np.uint8)
    height, width, _ = photo.shape
    top = (size_px - height) // 2
    left = (size_px - width) // 2
    square[top : top + height, left : left + width] = photo
    return Normalise(Colours.mean, Colours.std)(torch.tensor(square)[None])


def red_part_on(background):
    """Once padded, the part covers rows 64 to 96 and columns 112 to 144."""
    photo = np.full((128, 192, 3), background, np.uint8)
    photo[32:64, 112:144] = (255, 0, 0)
    return padded(photo)


@pytest.mark.parametrize("shape", [(192, 192), (128, 192), (192, 64)])
def test_the_padding_is_in_no_mean_and_no_maximum(shape):
    images = padded(np.full((*shape, 3), (51, 102, 0), np.uint8))
    pooled = AllDepths(Colours(), "peaks")(images).pooled[0]
    assert pooled.tolist() == pytest.approx([0.2, 0.4, 0] * 6, abs=1e-4)


@pytest.mark.parametrize("pooling", ["part", "closer"])
@pytest.mark.parametrize("background", [(0, 90, 0), (0, 0, 90)])
def test_the_part_is_found_and_its_background_left_out(pooling, background):
    backbone = AllDepths(Colours(), pooling)
    images = red_part_on(background)
    middle_depth_colour = backbone(images).pooled[0, 3:6]
    assert middle_depth_colour.tolist() == pytest.approx([1, 0, 0], abs=0.1)

    weights = backbone.attention(images)[0]
    assert weights[64:96, 112:144].sum() > 0.6 * weights.sum()


@pytest.mark.parametrize("pooling", ["whole", "peaks", "part", "closer"])
def test_each_pooling_is_exported_faithfully_even_for_a_blank_photo(pooling):
    torch.manual_seed(0)
    extractor = Extractor(Classifier(AllDepths(tiny(), pooling), torch.nn.Identity()))
    pixels = torch.randint(0, 256, (3, 40, 40, 3), dtype=torch.uint8)
    pixels[0] = 128  # blank
    pixels[1, :7] = 128  # padded above and below
    pixels[1, -7:] = 128
    images = Normalise(Backbone.mean, Backbone.std)(pixels)
    assert extractor.eval()(images)[0].isfinite().all()
    assert extractor.is_matched_by(extractor.export(40), images)
