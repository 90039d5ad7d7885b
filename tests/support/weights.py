"""Folders of random weights, as transformers and timm save them."""

import timm
import transformers

from recil.host import home_folder


def as_downloaded(repository):
    """Return the folder in which an earlier download of the repository would lie."""
    root = home_folder("downloads") / f"models--{repository.replace('/', '--')}"
    commit = "0" * 40
    (root / "refs").mkdir(parents=True)
    (root / "refs/main").write_text(commit)
    folder = root / "snapshots" / commit
    folder.mkdir(parents=True)
    return folder


def save_dinov2(folder):
    config = transformers.Dinov2Config(
        hidden_size=16, num_hidden_layers=3, num_attention_heads=2, patch_size=8, image_size=64
    )
    model = transformers.Dinov2Model(config).eval()
    model.save_pretrained(folder)
    processor = transformers.BitImageProcessor(
        image_mean=[0.1, 0.2, 0.3], image_std=[0.4, 0.5, 0.6]
    )
    processor.save_pretrained(folder)
    return model


def save_timm(folder):
    model = timm.create_model("test_vit", num_classes=0).eval()
    timm.models._hub.save_for_hf(model, folder, safe_serialization=True)
    return model
