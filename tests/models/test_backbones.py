import pytest
import torch
import torchvision
from safetensors.torch import save_file

from recil.config.presets import LEARN_DEFAULTS
from recil.errors import InputError
from recil.models.build import build_backbone
from tests.support.weights import as_downloaded


def parameter_count(module):
    return sum(parameter.numel() for parameter in module.parameters())


def test_resnet18_is_torchvisions():
    reference = torchvision.models.resnet18().eval()
    reference.fc = torch.nn.Identity()
    backbone = build_backbone("resnet18", pretrained=False, size_px=64).eval()
    backbone.load_state_dict(reference.state_dict())
    images = torch.randn(2, 3, 64, 64)
    torch.testing.assert_close(backbone(images).pooled, reference(images))


def test_resnet32_has_no_parameters_in_its_shortcuts():
    convolutions = 9 * (3 * 16 + 10 * 16**2 + 16 * 32 + 9 * 32**2 + 32 * 64 + 9 * 64**2)
    norms = 2 * (11 * 16 + 10 * 32 + 10 * 64)
    backbone = build_backbone("resnet32", pretrained=False, size_px=32)
    assert parameter_count(backbone) == convolutions + norms


def test_dropping_the_final_relu_changes_the_last_stage_only():
    backbone = build_backbone("tiny", pretrained=False, size_px=32)
    backbone.drop_final_relu()
    maps = backbone(torch.randn(4, 3, 32, 32)).maps
    assert [bool(feature_map.min() < 0) for feature_map in maps] == [False, False, False, True]


def test_pretrained_weights_load_and_keep_their_final_relu():
    published = torchvision.models.resnet18().state_dict()
    save_file(published, as_downloaded("timm/resnet18.a1_in1k") / "model.safetensors")
    backbone = build_backbone("resnet18", pretrained=True, size_px=32)
    backbone.drop_final_relu()
    assert torch.equal(backbone.layer4[1].conv2.weight, published["layer4.1.conv2.weight"])
    assert backbone(torch.randn(2, 3, 32, 32)).pooled.min() >= 0


@pytest.mark.parametrize("name", ["resnet10t", "vit_tiny_patch16_224"])
def test_a_timm_backbone_gives_timms_features_and_four_maps(name):
    backbone = build_backbone(f"timm:{name}", pretrained=False, size_px=32).eval()
    images = torch.randn(2, 3, 32, 32)
    features = backbone(images)
    torch.testing.assert_close(features.pooled, backbone.model(images))
    assert features.pooled.shape == (2, backbone.width)
    assert [feature_map.dim() for feature_map in features.maps] == [4] * 4


@pytest.mark.parametrize(
    ("name", "pretrained", "message"),
    [
        ("resnet-18", False, "Did you mean resnet18"),
        ("tiny", True, "no pretrained weights"),
        ("timm:resnet5O", False, "timm has no model"),
    ],
)
def test_refusals(name, pretrained, message):
    with pytest.raises(InputError, match=message):
        build_backbone(name, pretrained, 32)


def test_the_default_backbone_has_its_published_size_and_stages():
    backbone = build_backbone(LEARN_DEFAULTS["backbone"], pretrained=False, size_px=64).eval()
    features = backbone(torch.randn(2, 3, 64, 64))
    channels_and_sides = [feature_map.shape[1:3] for feature_map in features.maps]
    assert channels_and_sides == [(24, 16), (40, 8), (112, 4), (960, 2)]
    assert features.pooled.shape == (2, 1280)
    # MobileNetV3-Large has 5,483,032 weights with its head for ImageNet.
    assert parameter_count(backbone) == 5_483_032 - 1281 * 1000
