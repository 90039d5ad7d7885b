"""Builds the backbone that `--backbone` names."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from safetensors.torch import load_file
from torch import Tensor

from recil.config.settings import Settings
from recil.errors import InputError, reason_for, suggest
from recil.models import resnet
from recil.models.backbone import Backbone
from recil.models.downloads import (
    CONFIG_FILE,
    MODEL_CARD,
    PREPROCESSOR_FILE,
    WEIGHTS_FILE,
    download_model,
    download_weights,
)

_RESNETS = {"resnet18": resnet.resnet18, "resnet32": resnet.resnet32, "tiny": resnet.tiny}
_RESNET18_LICENCES = {"a1_in1k": "apache-2.0", "tv_in1k": "bsd-3-clause"}  # as timm tags them
_CONFIG_FILES = (CONFIG_FILE, PREPROCESSOR_FILE)


def build_backbone(
    name: str, pretrained: bool, size_px: int, resnet18_weights: str = "a1_in1k"
) -> Backbone:
    """Build a backbone, and download its weights if need be.

    Args:
        name: A built-in ResNet, `timm:NAME`, `hf:NAME`, or the absolute path of a saved model.
        pretrained: Whether to load pretrained weights. Otherwise they are random.
        size_px: The side of the images that it will get.
        resnet18_weights: timm's tag of the weights for the built-in `resnet18`.
    """
    if name.startswith("timm:"):
        with _explaining_failure(name, size_px):
            from recil.models import timm_backbone  # timm takes seconds to import

            return timm_backbone.by_name(name.removeprefix("timm:"), pretrained, size_px)
    if name.startswith("hf:"):
        folder = download_model(name.removeprefix("hf:"), with_weights=pretrained)
        return _from_folder(name, folder, pretrained, size_px)
    if Path(name).is_absolute():
        return _from_folder(name, Path(name), pretrained, size_px)
    return _built_in_resnet(name, pretrained, resnet18_weights)


def rebuild_backbone(
    settings: Settings, weights: Mapping[str, Tensor], description: Mapping[str, str]
) -> Backbone:
    """Rebuild a run's initial backbone from what the run has stored, without downloading."""
    name = settings.backbone
    size_px = settings.image_size
    if CONFIG_FILE in description:
        with TemporaryDirectory() as folder:
            for file in description.keys() & _CONFIG_FILES:
                Path(folder, file).write_text(description[file], encoding="utf-8")
            backbone = _from_folder(name, Path(folder), pretrained=False, size_px=size_px)
    else:
        backbone = build_backbone(name, pretrained=False, size_px=size_px)
    backbone.pretrained = settings.pretrained
    backbone.load_state_dict(weights)
    return backbone


def _built_in_resnet(name: str, pretrained: bool, resnet18_weights: str) -> Backbone:
    if name not in _RESNETS:
        known = [*_RESNETS, "timm:NAME", "hf:NAME", "a folder of weights"]
        raise InputError(f"There is no backbone '{name}'.", suggest(name, known))
    if pretrained and name != "resnet18":
        raise InputError(
            f"{name} has no pretrained weights.",
            "Use --backbone resnet18, timm:NAME or hf:NAME, or leave --pretrained out.",
        )

    backbone = _RESNETS[name]()
    backbone.pretrained = pretrained
    if pretrained:
        weights = load_file(download_weights(f"timm/resnet18.{resnet18_weights}"))
        backbone.load_state_dict({key: weights[key] for key in backbone.state_dict()})
        backbone.licence = _RESNET18_LICENCES[resnet18_weights]
    return backbone


def _from_folder(name: str, folder: Path, pretrained: bool, size_px: int) -> Backbone:
    """Load a backbone from a folder that timm or transformers has saved."""
    if not (folder / CONFIG_FILE).is_file():
        raise InputError(
            f"The backbone {name} has no {CONFIG_FILE}.",
            f"Give --backbone a model that timm or transformers has saved, with {WEIGHTS_FILE}.",
        )

    with _explaining_failure(name, size_px):
        paths = [folder / file for file in _CONFIG_FILES]
        description = {path.name: path.read_text("utf-8") for path in paths if path.exists()}
        config = json.loads(description[CONFIG_FILE])
        if "architecture" in config:  # only timm writes this key
            from recil.models import timm_backbone  # timm takes seconds to import

            backbone = timm_backbone.from_folder(folder, config, pretrained, size_px)
        else:
            from recil.models.hf_backbone import HfBackbone  # and so does transformers

            backbone = HfBackbone(folder, pretrained, size_px)

    backbone.description = description
    if pretrained:
        backbone.licence = _licence_in_model_card(folder) or backbone.licence
    return backbone


def _licence_in_model_card(folder: Path) -> str | None:
    card = folder / MODEL_CARD
    if not card.is_file():
        return None
    match = re.search(rb"^license: *([\w.-]+)", card.read_bytes(), re.MULTILINE)
    return match[1].decode() if match else None


@contextmanager
def _explaining_failure(name: str, size_px: int) -> Iterator[None]:
    """Turn any failure to build the backbone into an `InputError` with a remedy."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # each architecture fails in its own way
        raise InputError(
            f"Cannot build {name} for {size_px} px: {reason_for(error)}",
            "Check that it is an image model, and that it supports this --image-size.",
        ) from None
