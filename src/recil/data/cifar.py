"""Shows CIFAR-100's arrays as files."""

from collections.abc import Sequence
from pathlib import Path
from zlib import crc32

from PIL import Image
from torchvision.datasets import CIFAR100

from recil.data.decoding import Decoded, Framing, framed
from recil.data.source import Source

_SIZE_PX = (32, 32)


class CifarSource(Source):
    """Its files are pickles, which torchvision opens only if they have the published checksums."""

    def __init__(self, folder: Path) -> None:
        in_any_folder = type("Cifar100", (CIFAR100,), {"base_folder": folder.name})
        self._pixels = {}
        for split in ("train", "val"):
            try:
                images = in_any_folder(folder.parent, train=split == "train")
            except RuntimeError:
                raise ValueError("its files are missing, or are not the published ones") from None
            for index, label in enumerate(images.targets):
                self._pixels[f"{split}/{images.classes[label]}/{index:05}.png"] = images.data[index]

    def files(self) -> list[str]:
        return list(self._pixels)

    def fingerprint(self, file: str) -> str:
        return f"cifar100 {file} {crc32(self.read(file))}"

    def last_change_s(self, files: Sequence[str]) -> float:
        return 0

    def read(self, file: str) -> bytes:
        if file not in self._pixels:
            raise FileNotFoundError(file)
        return self._pixels[file].tobytes()

    def decode(self, file: str, content: bytes, framing: Framing) -> Decoded:
        return Decoded(framed(Image.frombytes("RGB", _SIZE_PX, content), framing))
