"""The interface of all sources of photos."""

import io
from abc import ABC, abstractmethod
from collections.abc import Sequence

from recil.data.decoding import Decoded, Framing, decode
from recil.data.photo import Photo


class Source(ABC):
    """A collection of files, each named by its `/`-separated path inside the source."""

    name: str
    synthetic = False
    warnings: Sequence[str] = ()

    @abstractmethod
    def files(self) -> list[str]:
        """List all files. The list may include folders, which end in `/`."""

    def taught_photos(self) -> list[Photo]:
        """Return the photos that were labelled at a station. Only a run's source has any."""
        return []

    @abstractmethod
    def fingerprint(self, file: str) -> str:
        """Return text that changes whenever the file's content does, without reading the file."""

    @abstractmethod
    def last_change_s(self, files: Sequence[str]) -> float:
        """Return the Unix time at which any of `files` was last added or changed."""

    @abstractmethod
    def read(self, file: str) -> bytes: ...

    def decode(self, file: str, content: bytes, framing: Framing) -> Decoded:
        """Decode what `read` has returned."""
        return decode(io.BytesIO(content), framing)

    def load(self, file: str, framing: Framing) -> Decoded:
        return self.decode(file, self.read(file), framing)


class NoSource(Source):
    """Stands for the photos of a stored run, if they are absent or only their names are needed."""

    name = ""

    def files(self) -> list[str]:
        return []

    def fingerprint(self, file: str) -> str:
        raise FileNotFoundError(file)

    def last_change_s(self, files: Sequence[str]) -> float:
        return 0

    def read(self, file: str) -> bytes:
        raise FileNotFoundError(file)
