"""Finds or downloads the field's benchmarks, and shows each as train/ and val/ folders of classes.

docs/benchmarks.md credits their authors, and gives their protocols.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from http.client import HTTPException
from pathlib import Path
from tempfile import TemporaryDirectory

from filelock import FileLock

from recil.data.class_order import shuffled
from recil.data.source import FolderSource, Source
from recil.errors import InputError, reason_for
from recil.host import home, home_folder
from recil.logs import log

_CORE50_TEST_SESSIONS = ("s3", "s7", "s10")
_IMAGENET_SUBSET_SEED = 1993
_IMAGENET_SUBSET_CLASSES = 100


class RearrangedSource(FolderSource):
    """Some of a folder's files, under other names. `real_names` maps each to its own."""

    def __init__(self, root: Path, real_names: Mapping[str, str]) -> None:
        super().__init__(root)
        self._real_names = real_names

    def files(self) -> list[str]:
        return list(self._real_names)

    def fingerprint(self, file: str) -> str:
        return super().fingerprint(self._real_name(file))

    def last_change_s(self, files: Sequence[str]) -> float:
        return 0

    def read(self, file: str) -> bytes:
        return super().read(self._real_name(file))

    def _real_name(self, file: str) -> str:
        if file not in self._real_names:
            raise FileNotFoundError(file)
        return self._real_names[file]


def _open_cifar100(folder: Path) -> Source:
    from recil.data.cifar import CifarSource  # it imports torch

    return CifarSource(folder)


def _open_cub200(folder: Path) -> Source:
    def by_image_id(name: str) -> dict[str, str]:
        lines = (folder / name).read_text("utf-8").splitlines()
        return dict(line.split(maxsplit=1) for line in lines if line)

    is_training = by_image_id("train_test_split.txt")
    real_names = {}
    for image_id, file in by_image_id("images.txt").items():
        split = "train" if is_training[image_id] == "1" else "val"
        real_names[f"{split}/{file}"] = f"images/{file}"
    return RearrangedSource(folder, real_names)


def _open_imagenet_r(folder: Path) -> Source:
    """It has no split, so the run holds a fifth out. PILOT's copy has train/ and test/."""
    files = _files_matching(folder, r"((train|test)/)?n\d+/[^/]+")
    return RearrangedSource(folder, {re.sub("^test/", "val/", file): file for file in files})


def _open_imagenet100(folder: Path) -> Source:
    """Take a folder's 100 classes, or the first 100 of ImageNet's in iCaRL's order."""
    classes = sorted(path.name for path in (folder / "train").iterdir() if path.is_dir())
    files = [
        f"{split}/{name}/{path.name}"
        for name in shuffled(classes, _IMAGENET_SUBSET_SEED)[:_IMAGENET_SUBSET_CLASSES]
        for split in ("train", "val")
        for path in (folder / split / name).iterdir()
    ]
    return RearrangedSource(folder, {file: file for file in files})


def _open_core50(folder: Path) -> Source:
    real_names = {}
    for file in _files_matching(folder, r"s\d+/o\d+/C_[\d_]+\.png"):
        session, object_and_frame = file.split("/", 1)
        split = "val" if session in _CORE50_TEST_SESSIONS else "train"
        real_names[f"{split}/{object_and_frame}"] = file
    return RearrangedSource(folder, real_names)


def _files_matching(folder: Path, pattern: str) -> list[str]:
    files = [file for file in FolderSource(folder).files() if re.fullmatch(pattern, file)]
    if not files:
        raise FileNotFoundError("it has none of its photos")
    return files


@dataclass(frozen=True)
class Benchmark:
    """Where a benchmark comes from, and how it is read.

    Attributes:
        folder: The name of the folder in its archive.
        layout: What that folder holds, for a message.
        open: Reads that folder.
        url: Its authors' archive, or None if it may not be downloaded without an account.
        md5: The archive's checksum.
    """

    folder: str
    layout: str
    open: Callable[[Path], Source]
    url: str | None = None
    md5: str = ""

    @property
    def download_folder(self) -> Path:
        return home() / "downloads" / self.folder


SOURCES = {
    "cifar100": Benchmark(
        "cifar-100-python",
        "the files train, test and meta",
        _open_cifar100,
        "https://www.cs.toronto.edu/~kriz/cifar-100-python.tar.gz",
        "eb9058c3a382ffc7106e4002c42a8d85",
    ),
    "cub200": Benchmark(
        "CUB_200_2011",
        "images/, images.txt and train_test_split.txt",
        _open_cub200,
        "https://data.caltech.edu/records/65de6-vp158/files/CUB_200_2011.tgz",
        "97eceeb196236b17998738112f37df78",
    ),
    "imagenet-r": Benchmark(
        "imagenet-r",
        "a folder for each class, such as n01443537/",
        _open_imagenet_r,
        "https://people.eecs.berkeley.edu/~hendrycks/imagenet-r.tar",
        "a61312130a589d0ca1a8fca1f2bd3337",
    ),
    "imagenet100": Benchmark(
        "imagenet", "train/ and val/, each with a folder for each class", _open_imagenet100
    ),
    "core50": Benchmark(
        "core50_128x128",
        "the sessions s1/ to s11/",
        _open_core50,
        "http://bias.csr.unibo.it/maltoni/download/core50/core50_128x128.zip",
        "745f3373fed08d69343f1058ee559e13",
    ),
}


def open_benchmark(name: str, root: str | None) -> Source:
    """Open the download, or the user's copy: `root` is its folder, or the one above."""
    benchmark = SOURCES[name]
    folder = benchmark.download_folder
    if root:
        inner = Path(root, benchmark.folder)
        folder = inner if inner.is_dir() else Path(root)
    try:
        source = benchmark.open(folder)
    except (OSError, LookupError, ValueError) as error:
        raise InputError(
            f"Cannot read {name} from {folder}: {reason_for(error)}.",
            f"Give --data-root the unpacked folder, which holds {benchmark.layout}.",
        ) from None
    source.name = name
    return source


def is_to_be_downloaded(name: str, root: str | None) -> bool:
    benchmark = SOURCES.get(name)
    return bool(benchmark and benchmark.url and not root and not benchmark.download_folder.exists())


def download_benchmark(name: str) -> None:
    """Download, verify and unpack a benchmark. Its folder appears only once it is whole."""
    from torchvision.datasets.utils import download_and_extract_archive  # it imports torch

    benchmark = SOURCES[name]
    downloads = home_folder("downloads")
    with FileLock(downloads / f"{name}.lock"), TemporaryDirectory(dir=downloads) as scratch:
        if benchmark.download_folder.exists():
            return
        log.info(f"Downloading {name} from {benchmark.url} to {downloads}.")
        try:
            download_and_extract_archive(benchmark.url, scratch, md5=benchmark.md5)
        except (OSError, RuntimeError, HTTPException) as error:  # a wrong checksum is among these
            raise InputError(
                f"Cannot download {benchmark.url}: {reason_for(error)}.",
                "Start again, or fetch and unpack it yourself, and give --data-root its folder.",
            ) from None
        Path(scratch, benchmark.folder).rename(benchmark.download_folder)
