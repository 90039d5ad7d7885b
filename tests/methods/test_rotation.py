from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from recil.models.views import rotate
from recil.training.augment import augment
from tests.support.runs import series, small_run
from tests.support.station import RUN, update


def test_a_quarter_turn_moves_each_pixel_exactly():
    images = torch.rand(2, 3, 8, 8)
    result = rotate(images, torch.tensor([torch.pi / 2, torch.pi]))
    torch.testing.assert_close(result[0], images[0].rot90(1, (1, 2)))
    torch.testing.assert_close(result[1], images[1].rot90(2, (1, 2)))


def test_training_turns_each_image_by_its_own_angle_and_never_mirrors_it():
    """Red rises to the right and green downwards, so their slopes show the angle and handedness."""
    ramp = torch.linspace(-1, 1, 32).expand(32, 32)
    image = torch.stack([ramp, ramp.T, 0 * ramp])
    torch.manual_seed(0)
    images, flipped = augment(image.expand(200, 3, 32, 32), "rotate")
    assert not flipped.any()

    centre = images[:, :2, 16, 16]
    red_rightwards, green_rightwards = (images[:, :2, 16, 17] - centre).T
    red_downwards, green_downwards = (images[:, :2, 17, 16] - centre).T
    determinants = red_rightwards * green_downwards - green_rightwards * red_downwards
    assert (determinants > 0).all()

    angles = torch.atan2(red_rightwards, green_rightwards)
    assert torch.histc(angles, bins=8, min=-torch.pi, max=torch.pi).min() > 10


BRIGHT_COLUMNS = {"one": np.r_[10:22], "three": np.r_[4:8, 14:18, 24:28], "none": []}
UPRIGHT = [0] * 8
TURNED = [1, 2, 3, 1, 2, 3, 1, 2]
ANY_WAY = [0, 1, 2, 3, 0, 1, 2, 3]


def write_bars(split, name, quarter_turns):
    """Write one photo for each turn. Its bars are in the upper half until it is turned."""
    folder = Path("data", split, name)
    folder.mkdir(parents=True)
    for shot, turns in enumerate(quarter_turns):
        pixels = np.random.default_rng(shot).integers(0, 30, (32, 32, 3), np.uint8)
        pixels[2:14, BRIGHT_COLUMNS[name]] += 200
        Image.fromarray(np.rot90(pixels, turns)).save(folder / f"{shot}.png")


@pytest.mark.parametrize("method", ["layer-lda", "ranpac", "simplecil"])
def test_a_frozen_method_learns_turned_views_and_goes_on_with_them(method):
    for name in ("one", "three"):
        write_bars("train", name, UPRIGHT)
        write_bars("val", name, TURNED)
    plain = small_run("data", [2], method=method, image_size=32)
    rotated = small_run("data", [2], method=method, image_size=32, augment="rotate", out=RUN)

    assert rotated.results.settings["method_settings"]["rotations"] == 7
    assert series(rotated, "flops/train")[0] > 6 * series(plain, "flops/train")[0]
    if method != "simplecil":  # its single mean per class cannot hold all angles
        assert series(plain, "accuracy/top1")[0] < 100
        assert series(rotated, "accuracy/top1") == [100]

    write_bars("train", "none", ANY_WAY)
    write_bars("val", "none", ANY_WAY)
    last_task = update().run.results.tasks[-1]
    assert last_task.accuracy_by_class["none"].accuracy == 100
