import shutil
from pathlib import Path

import pytest
import torch

import recil
from recil.models.build import build_backbone
from tests.support.runs import interrupted_run, own_flags, series
from tests.support.weights import as_downloaded, save_dinov2, save_timm


def test_a_transformers_model_gives_its_own_features_and_normalisation():
    model, images = save_dinov2(as_downloaded("maker/dinov2")), torch.randn(2, 3, 32, 32)
    backbone = build_backbone("hf:maker/dinov2", True, 32)
    features = backbone(images)
    torch.testing.assert_close(features.pooled, model(images).pooler_output)
    assert [feature_map.shape for feature_map in features.maps] == [(2, 16, 4, 4)] * 4
    assert (backbone.mean, backbone.std) == ((0.1, 0.2, 0.3), (0.4, 0.5, 0.6))


def test_a_timm_folder_gives_its_own_features_and_normalisation(tmp_path):
    model, images = save_timm(tmp_path / "saved"), torch.randn(2, 3, 160, 160)
    backbone = build_backbone(str(tmp_path / "saved"), True, 160)
    torch.testing.assert_close(backbone(images).pooled, model(images))
    assert backbone.mean == (0.5, 0.5, 0.5)


@pytest.mark.parametrize(("save", "method"), [(save_dinov2, "simplecil"), (save_timm, "podnet")])
def test_a_run_exports_and_outlives_its_weights_folder(save, method, photos):
    save(Path("weights"))
    interrupted_run(photos, [2, 2], at_task=1, backbone="weights", method=method, image_size=32)
    shutil.rmtree("weights")
    run = recil.resume("run")
    assert run.results.settings["pretrained"]
    assert own_flags(run) == []
    if method == "simplecil":
        # 16 patches and the class token, through three layers with attention, for 16 images.
        layer = 17 * 12 * 16**2 + 2 * 17**2 * 16
        assert series(run, "flops/train") == [2 * 16 * (16 * 192 * 16 + 3 * layer)] * 2


def test_a_folder_that_holds_no_model_is_refused(tmp_path):
    with pytest.raises(recil.InputError, match=r"has no config\.json"):
        build_backbone(str(tmp_path), True, 32)
