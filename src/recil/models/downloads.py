"""Downloads pretrained weights from the Hugging Face hub, into `RECIL_HOME/downloads`.

An earlier download is used without asking the hub, whose client would look for a newer version.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import huggingface_hub  # it loads each of its parts on first use

from recil.errors import InputError, reason_for
from recil.host import home_folder

MODEL_CARD = "README.md"
WEIGHTS_FILE = "model.safetensors"
CONFIG_FILE = "config.json"
PREPROCESSOR_FILE = "preprocessor_config.json"


def download_model(repository: str, with_weights: bool) -> Path:
    """Return a folder with the model's config files, its model card and, if asked, its weights."""
    cached_config = _cached_file(repository, CONFIG_FILE)
    if cached_config:
        folder = cached_config.parent
        if not with_weights or (folder / WEIGHTS_FILE).exists():
            return folder

    patterns = [CONFIG_FILE, PREPROCESSOR_FILE, MODEL_CARD]
    if with_weights:
        patterns.append("model*.safetensors*")
    with _downloading(repository, CONFIG_FILE) as cache:
        return Path(
            huggingface_hub.snapshot_download(repository, allow_patterns=patterns, cache_dir=cache)
        )


def download_weights(repository: str, file: str = WEIGHTS_FILE) -> Path:
    """Download one file by its name, which also works with a mirror that lists no files."""
    if path := _cached_file(repository, file):
        return path
    with _downloading(repository, file) as cache:
        return Path(huggingface_hub.hf_hub_download(repository, file, cache_dir=cache))


def _cached_file(repository: str, file: str) -> Path | None:
    cache = home_folder("downloads")
    found = huggingface_hub.try_to_load_from_cache(repository, file, cache_dir=cache)
    return Path(found) if isinstance(found, str) else None


@contextmanager
def _downloading(repository: str, file: str) -> Iterator[Path]:
    """Yield the folder to download to, and turn a failure into an `InputError`."""
    from huggingface_hub.utils.tqdm import disable_progress_bars  # slow to import

    if not sys.stderr.isatty():  # progress bars would end up in cron's mail
        disable_progress_bars()
    try:
        # This fails at once without a connection, where a download would retry for a minute.
        huggingface_hub.get_hf_file_metadata(huggingface_hub.hf_hub_url(repository, file))
        yield home_folder("downloads")
    except Exception as error:  # the hub and its HTTP client share no base exception
        raise InputError(
            f"Cannot download {repository} from the Hugging Face hub: {reason_for(error)}",
            "Check the name and the connection. If you are offline, copy RECIL_HOME/downloads "
            "from a machine that has it, or give --backbone a folder of weights.",
        ) from None
