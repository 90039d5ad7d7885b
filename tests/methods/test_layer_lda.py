import pytest
import timm
import torch
import transformers

import recil
from recil.learning import Task
from recil.models.all_depths import AllDepths
from recil.models.build import build_backbone
from recil.models.views import Zoomed
from tests.methods.test_frozen_backbones import COUNTS, learned
from tests.support.learning import learn, new_method
from tests.support.runs import own_flags, series, small_run
from tests.support.weights import save_dinov2, save_timm

IMAGES = torch.randn(2, 3, 32, 32, generator=torch.Generator().manual_seed(0))


def test_the_increments_do_not_change_the_model():
    at_once, pooled, _ = learned("layer-lda", [4])
    in_steps, _, _ = learned("layer-lda", [1, 2, 1])
    torch.testing.assert_close(in_steps.head(pooled), at_once.head(pooled), rtol=1e-3, atol=1e-2)


def test_a_class_can_be_taken_out_by_the_stored_state_alone():
    three_classes = new_method("layer-lda", zooms=1)
    learn(three_classes, Task(0, COUNTS[:3]))
    two_classes = new_method("layer-lda", zooms=1)
    learn(two_classes, Task(0, COUNTS[:2]))

    restored = new_method("layer-lda", zooms=1)
    restored.restore([3], COUNTS, three_classes.state())
    restored.discriminant.remove(2, restored.learned[2].flatten(0, 1))

    actual = restored.discriminant
    expected = two_classes.discriminant
    torch.testing.assert_close(actual.products, expected.products, rtol=1e-4, atol=1e-4)
    torch.testing.assert_close(actual.sums[:2], expected.sums, rtol=1e-4, atol=1e-4)


def test_a_convolutional_network_gives_the_means_of_its_last_four_stages():
    backbone = build_backbone("timm:resnet18", pretrained=False, size_px=32).eval()
    plain = timm.create_model("resnet18", features_only=True).eval()
    plain.load_state_dict(backbone.model.state_dict())
    expected = torch.cat([feature_map.mean((2, 3)) for feature_map in plain(IMAGES)[1:]], 1)
    assert AllDepths(backbone).part_widths == [64, 128, 256, 512]
    torch.testing.assert_close(AllDepths(backbone)(IMAGES).pooled, expected)


@pytest.mark.parametrize(
    ("save", "blocks_name", "norm_name", "used_blocks"),
    [
        (save_timm, "blocks", "norm", (1, 2, 4, 5)),
        (save_dinov2, "encoder.layer", "layernorm", (0, 1, 2)),
    ],
)
def test_a_transformer_gives_its_class_token_and_mean_patch_token(
    save, blocks_name, norm_name, used_blocks, tmp_path
):
    save(tmp_path / "weights")
    backbone = build_backbone(str(tmp_path / "weights"), pretrained=True, size_px=32).eval()
    all_depths = AllDepths(backbone)

    states = []
    for block in backbone.model.get_submodule(blocks_name):
        block.register_forward_hook(lambda _block, _inputs, tokens: states.append(tokens))
    pooled = all_depths(IMAGES).pooled

    final_norm = backbone.model.get_submodule(norm_name)
    expected = []
    for index in used_blocks:
        tokens = final_norm(states[index])
        expected += [tokens[:, 0], tokens[:, 1:].mean(1)]
    torch.testing.assert_close(pooled, torch.cat(expected, 1))


def test_a_transformer_with_stages_gives_each_stages_mean(tmp_path):
    config = transformers.SwinConfig(
        image_size=32, embed_dim=4, depths=[1, 1], num_heads=[1, 1], window_size=2
    )
    transformers.SwinModel(config).save_pretrained(tmp_path)
    (tmp_path / "preprocessor_config.json").write_text('{"do_normalize": false}')
    assert AllDepths(build_backbone(str(tmp_path), pretrained=True, size_px=32)).part_widths == [
        4,
        8,
        8,
    ]


def test_a_zoomed_view_is_the_middle_enlarged():
    backbone = build_backbone("tiny", pretrained=False, size_px=32).eval()
    framed = torch.nn.functional.pad(torch.ones(1, 3, 16, 16), [8] * 4)
    whole, middle = Zoomed(backbone, [0.5])(framed).pooled.chunk(2, 1)
    torch.testing.assert_close(whole, backbone(framed).pooled)
    torch.testing.assert_close(middle, backbone(torch.ones(1, 3, 32, 32)).pooled)


@pytest.mark.parametrize(
    ("backbone", "technique"),
    [("timm:test_vit", "occlusion"), ("timm:test_efficientnet", "class activation")],
)
def test_it_is_exported_and_explained_on_other_backbones(backbone, technique, photos):
    options = {"backbone": backbone, "pretrained": False, "image_size": 32}
    run = small_run(photos, [3], method="layer-lda", **options)
    assert series(run, "accuracy/top1") == [100]
    assert own_flags(run) == []
    (photo,) = recil.explain(run.folder, photos / "a/0.png", out="maps").photos
    assert photo.technique == technique
