"""The hooks into a transformer, against the same changes made to its tokens or its weights."""

import pytest
import torch
import transformers

from recil.errors import InputError
from recil.learning import Transformer
from recil.models.build import build_backbone
from tests.support.learning import tiny_vit

IMAGES = torch.randn(2, 3, 16, 16, generator=torch.Generator().manual_seed(0))


def from_transformers(folder):
    sizes = {"hidden_size": 16, "intermediate_size": 32, "image_size": 16, "patch_size": 8}
    transformers.ViTConfig(num_hidden_layers=4, num_attention_heads=2, **sizes).save_pretrained(
        folder
    )
    (folder / "preprocessor_config.json").write_text("{}")
    return build_backbone(str(folder), pretrained=False, size_px=16)


@pytest.fixture(params=["timm", "transformers"])
def transformer(request, tmp_path):
    torch.manual_seed(0)
    return Transformer(tiny_vit() if request.param == "timm" else from_transformers(tmp_path))


@pytest.mark.parametrize("projection", ["query", "key", "value"])
@torch.no_grad()
def test_a_branch_beside_a_projection_acts_as_a_change_of_its_weights(transformer, projection):
    block = transformer.blocks[1]
    change = 5 * torch.randn(16, 16)
    plain = transformer(IMAGES).pooled
    with block.beside(projection, lambda tokens: tokens @ change.T):
        with_branch = transformer(IMAGES).pooled
    assert not torch.allclose(with_branch, plain)
    assert torch.equal(transformer(IMAGES).pooled, plain)

    block.weight(projection).add_(change)
    torch.testing.assert_close(transformer(IMAGES).pooled, with_branch)


@torch.no_grad()
def test_a_branch_beside_the_mlp_acts_as_a_change_of_its_bias(transformer):
    block = transformer.blocks[2]
    change = torch.randn(16)
    with block.beside_mlp(lambda tokens: change.expand_as(tokens)):
        with_branch = transformer(IMAGES).pooled
    block.module.mlp.fc2.bias += change
    torch.testing.assert_close(transformer(IMAGES).pooled, with_branch)


def test_prompts_are_tokens_in_front_of_all_others():
    transformer = Transformer(tiny_vit())
    model = transformer.inner.model
    prompts = torch.randn(2, 3, 16)
    tokens = torch.cat([prompts, model._pos_embed(model.patch_embed(IMAGES))], 1)
    expected = model.norm(model.blocks(tokens))

    features, prompt_outputs = transformer.prompted(IMAGES, prompts)
    torch.testing.assert_close(prompt_outputs, expected[:, :3])
    torch.testing.assert_close(features.pooled, expected[:, 3])


@pytest.mark.parametrize("name", ["tiny", "timm:test_convnext", "timm:test_efficientnet"])
def test_other_networks_are_refused(name):
    with pytest.raises(InputError, match="plain vision transformer"):
        Transformer(build_backbone(name, pretrained=False, size_px=32))
