from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from recil.models.layers import turned
from recil.training.augment import augment
from tests.support.runs import series, small_run
from tests.support.station import RUN, update


def test_a_quarter_turn_moves_each_pixel_exactly():
    images = torch.rand(2, 3, 8, 8)
    result = turned(images, torch.tensor([torch.pi / 2, torch.pi]))
    torch.testing.assert_close(result[0], images[0].rot90(1, (1, 2)))
    torch.testing.assert_close(result[1], images[1].rot90(2, (1, 2)))


@pytest.mark.rehearses
def test_training_turns_each_image_by_its_own_angle_and_never_mirrors_it():
    """Red rises to the right and green downwards, so their slopes show the angle and handedness."""
    ramp = torch.linspace(-1, 1, 32).expand(32, 32)
    torch.manual_seed(0)
    images, flipped = augment(
        torch.stack([ramp, ramp.T, 0 * ramp]).expand(200, 3, 32, 32), "rotate"
    )
    right, down = (images[:, :2, y, x] - images[:, :2, 16, 16] for y, x in ((16, 17), (17, 16)))
    assert (right[:, 0] * down[:, 1] - right[:, 1] * down[:, 0] > 0).all()
    assert torch.histc(torch.atan2(*right.T), 8, -torch.pi, torch.pi).min() > 10
    assert not flipped.any()


def draw(split, name, turns):
    """One bar or three, in the upper half until the photo is turned."""
    for shot in range(8):
        pixels = np.random.default_rng(shot).integers(0, 30, (32, 32, 3), np.uint8)
        pixels[
            2:14, {"one": np.r_[10:22], "three": np.r_[4:8, 14:18, 24:28], "none": []}[name]
        ] += 200
        Path("data", split, name).mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.rot90(pixels, turns(shot))).save(f"data/{split}/{name}/{shot}.png")


@pytest.mark.parametrize("method", ["layer-lda", "ranpac", "simplecil"])
def test_a_frozen_method_learns_turned_views_and_goes_on_with_them(method):
    for name in ("one", "three"):
        draw("train", name, lambda shot: 0)
        draw("val", name, lambda shot: 1 + shot % 3)
    options = {"method": method, "image_size": 32}
    plain = small_run("data", [2], **options)
    run = small_run("data", [2], augment="rotate", out=RUN, **options)
    assert run.results.settings["method_settings"]["rotations"] == 7
    assert series(run, "flops/train")[0] > 6 * series(plain, "flops/train")[0]
    if method != "simplecil":  # whose one mean a class cannot hold all angles
        assert series(plain, "accuracy/top1")[0] < series(run, "accuracy/top1")[0] == 100
    for split in ("train", "val"):
        draw(split, "none", lambda shot: shot % 4)
    assert update().run.results.tasks[-1].accuracy_by_class["none"].accuracy == 100
