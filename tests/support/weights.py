"""Folders of random weights, as transformers and timm save them."""

import json

import timm
import transformers


def save_dinov2(folder):
    config = transformers.Dinov2Config(
        hidden_size=16, num_hidden_layers=3, num_attention_heads=2, patch_size=8, image_size=64
    )
    model = transformers.Dinov2Model(config).eval()
    model.save_pretrained(folder)
    preprocessing = {"image_mean": [0.1, 0.2, 0.3], "image_std": [0.4, 0.5, 0.6]}
    (folder / "preprocessor_config.json").write_text(json.dumps(preprocessing))
    return model


def save_timm(folder):
    model = timm.create_model("test_vit", num_classes=0).eval()
    timm.models._hub.save_for_hf(model, folder, safe_serialization=True)
    return model
