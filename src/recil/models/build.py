"""Builds the backbone that `--backbone` names."""

import json
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from safetensors.torch import load_file
from torch import Tensor

from recil.config.settings import Settings
from recil.errors import InputError, reason_for, suggest
from recil.host import home_folder
from recil.models import resnet
from recil.models.backbone import Backbone

_RESNETS = {"resnet18": resnet.resnet18, "resnet32": resnet.resnet32, "tiny": resnet.tiny}
_RESNET18_LICENCES = {"a1_in1k": "apache-2.0", "tv_in1k": "bsd-3-clause"}  # as timm tags them
_MODEL_CARD = "README.md"
_CONFIG, _WEIGHTS = "config.json", "model.safetensors"
_CONFIG_FILES = (_CONFIG, "preprocessor_config.json")


def build_backbone(
    name: str, pretrained: bool, size_px: int, resnet18_weights: str = "a1_in1k"
) -> Backbone:
    if name.startswith("timm:"):
        with _explaining(name, size_px):
            from recil.models.timm_backbone import by_name  # timm takes seconds to import

            return by_name(name.removeprefix("timm:"), pretrained, size_px, _download_weights)
    if name.startswith("hf:"):
        return _from_folder(
            name, _download(name.removeprefix("hf:"), pretrained), pretrained, size_px
        )
    if Path(name).is_absolute():
        return _from_folder(name, Path(name), pretrained, size_px)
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
        weights = load_file(_download_weights(f"timm/resnet18.{resnet18_weights}"))
        backbone.load_state_dict({key: weights[key] for key in backbone.state_dict()})
        backbone.licence = _RESNET18_LICENCES[resnet18_weights]
    return backbone


def rebuild_backbone(
    settings: Settings, weights: Mapping[str, Tensor], description: Mapping[str, str]
) -> Backbone:
    """Rebuild a run's initial backbone from what the run has stored, without downloading."""
    if _CONFIG in description:
        with TemporaryDirectory() as folder:
            for file in description.keys() & _CONFIG_FILES:
                Path(folder, file).write_text(description[file], encoding="utf-8")
            backbone = _from_folder(settings.backbone, Path(folder), False, settings.image_size)
    else:
        backbone = build_backbone(settings.backbone, False, settings.image_size)
    backbone.pretrained = settings.pretrained
    backbone.load_state_dict(weights)
    return backbone


def _download(repository: str, with_weights: bool) -> Path:
    from huggingface_hub import snapshot_download

    files = [*_CONFIG_FILES, _MODEL_CARD, *(["model*.safetensors*"] if with_weights else [])]
    config = _cached(repository, _CONFIG)
    if config and (not with_weights or (config.parent / _WEIGHTS).exists()):
        return config.parent
    with _downloading(repository, _CONFIG) as cache:
        return Path(snapshot_download(repository, allow_patterns=files, cache_dir=cache))


def _download_weights(repository: str, file: str = _WEIGHTS) -> Path:
    """Download the one file by its name, which also works with a mirror that lists no files."""
    from huggingface_hub import hf_hub_download

    if path := _cached(repository, file):
        return path
    with _downloading(repository, file) as cache:
        return Path(hf_hub_download(repository, file, cache_dir=cache))


def _cached(repository: str, file: str) -> Path | None:
    """Return an earlier download without asking the hub, whose client would look for a newer."""
    from huggingface_hub import try_to_load_from_cache

    found = try_to_load_from_cache(repository, file, cache_dir=home_folder("downloads"))
    return Path(found) if isinstance(found, str) else None


@contextmanager
def _downloading(repository: str, file: str) -> Iterator[Path]:
    """Yield the folder to download to, and turn a failure into an `InputError`."""
    from huggingface_hub import get_hf_file_metadata, hf_hub_url
    from huggingface_hub.utils.tqdm import disable_progress_bars

    if not sys.stderr.isatty():  # progress bars would end up in cron's mail
        disable_progress_bars()
    try:
        get_hf_file_metadata(hf_hub_url(repository, file))  # a download would retry for a minute
        yield home_folder("downloads")
    except Exception as error:  # the hub and its HTTP client share no base exception
        raise InputError(
            f"Cannot download {repository} from the Hugging Face hub: {reason_for(error)}",
            "Check the name and the connection. If you are offline, copy RECIL_HOME/downloads "
            "from a machine that has it, or give --backbone a folder of weights.",
        ) from None


def _from_folder(name: str, folder: Path, pretrained: bool, size_px: int) -> Backbone:
    """Load a backbone from a folder that timm or transformers has saved."""
    if not (folder / _CONFIG).is_file():
        raise InputError(
            f"The backbone {name} has no {_CONFIG}.",
            f"Give --backbone a model that timm or transformers has saved, with {_WEIGHTS}.",
        )
    with _explaining(name, size_px):
        files = [folder / file for file in _CONFIG_FILES]
        description = {path.name: path.read_text("utf-8") for path in files if path.exists()}
        config = json.loads(description[_CONFIG])
        if "architecture" in config:
            from recil.models.timm_backbone import from_folder

            backbone: Backbone = from_folder(folder, config, pretrained, size_px)
        else:
            from recil.models.hf_backbone import HfBackbone

            backbone = HfBackbone(folder, pretrained, size_px)
    backbone.description = description
    if pretrained and (card := folder / _MODEL_CARD).is_file():
        tag = re.search(rb"(?m)^license: *([\w.-]+)", card.read_bytes())
        backbone.licence = tag[1].decode() if tag else backbone.licence
    return backbone


@contextmanager
def _explaining(name: str, size_px: int) -> Iterator[None]:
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
