import shutil
from pathlib import Path

import onnx
import pytest
import torch
import transformers

import recil
from recil.models.build import build_backbone
from tests.support.runs import interrupted_run, own_flags, series, small_run
from tests.support.weights import as_downloaded, save_dinov2, save_timm


def test_a_transformers_model_gives_its_own_features_and_normalisation():
    model = save_dinov2(as_downloaded("maker/dinov2"))
    images = torch.randn(2, 3, 32, 32)
    backbone = build_backbone("hf:maker/dinov2", pretrained=True, size_px=32)
    features = backbone(images)
    torch.testing.assert_close(features.pooled, model(images).pooler_output)
    assert [feature_map.shape for feature_map in features.maps] == [(2, 16, 4, 4)] * 4
    assert backbone.mean == (0.1, 0.2, 0.3)
    assert backbone.std == (0.4, 0.5, 0.6)


def test_a_timm_folder_gives_its_own_features_and_normalisation(tmp_path):
    model = save_timm(tmp_path / "saved")
    images = torch.randn(2, 3, 160, 160)
    backbone = build_backbone(str(tmp_path / "saved"), pretrained=True, size_px=160)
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
        embedding_macs = 16 * 192 * 16
        layer_macs = 17 * 12 * 16**2 + 2 * 17**2 * 16
        task_flops = 2 * 16 * (embedding_macs + 3 * layer_macs)
        assert series(run, "flops/train") == [task_flops, task_flops]


def test_a_folder_that_holds_no_model_is_refused(tmp_path):
    with pytest.raises(recil.InputError, match=r"has no config\.json"):
        build_backbone(str(tmp_path), pretrained=True, size_px=32)


def test_the_licence_of_the_weights_is_in_the_run_and_the_model(photos, logged):
    save_dinov2(Path("weights"))
    Path("weights/README.md").write_text("---\nlicense: cc-by-nc-4.0\n---\n")
    run = small_run(photos, [2], backbone="weights", method="simplecil", image_size=32)
    assert "tagged cc-by-nc-4.0, which may forbid" in logged()
    assert run.results.backbone_licence == "cc-by-nc-4.0"

    model = onnx.load(run.folder / "model.onnx")
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    assert "cc-by-nc-4.0" in metadata["backbone_licence"]


SMALL_VIT = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "patch_size": 8}
SMALL_EFFICIENTNET = {"width_coefficient": 0.1, "depth_coefficient": 0.1, "hidden_dim": 128}


@pytest.mark.parametrize(
    ("name", "processor", "sizes", "cause"),
    [
        ("EfficientNet", "EfficientNet", SMALL_EFFICIENTNET, "does more"),
        ("MobileViT", "MobileViT", {}, "does more"),
        ("ViTMAE", "ViT", SMALL_VIT, "at random"),
        ("DINOv3ViT", "DINOv3ViT", SMALL_VIT, "final norm"),
    ],
)
def test_a_model_that_its_library_computes_differently_is_refused(
    name, processor, sizes, cause, tmp_path
):
    config = getattr(transformers, f"{name}Config")(**sizes)
    getattr(transformers, f"{name}Model")(config).save_pretrained(tmp_path / "saved")
    getattr(transformers, f"{processor}ImageProcessor")().save_pretrained(tmp_path / "saved")
    with pytest.raises(recil.InputError, match=cause):
        build_backbone(str(tmp_path / "saved"), pretrained=True, size_px=64)


@pytest.mark.parametrize("name", ["resnet18", "timm:resnet10t", "hf:maker/model"])
def test_weights_that_cannot_be_downloaded_are_blamed_on_the_connection(name):
    with pytest.raises(recil.InputError, match=r"(?s)Cannot download.*If you are offline"):
        build_backbone(name, pretrained=True, size_px=32)
