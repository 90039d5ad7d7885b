"""A run's cache: what its next update would otherwise compute again. It may be deleted freely."""

import hashlib
from contextlib import suppress
from pathlib import Path

from recil.files import replacing
from recil.host import source_digest
from recil.runs.folder import CACHE

_CHECKSUM_BYTES = hashlib.sha256().digest_size
_KEY_CHARACTERS = 16  # in the name of a shared entry


class RunCache:
    """Holds one entry for each name, in a file that starts with a checksum.

    The checksum covers the content, the key and recil's source code. So an entry is not found if
    it is damaged, has another key, or was written by another release. A cache that a sweep's cells
    share holds one entry for each name and key, and its keys are digests.
    """

    def __init__(self, run_folder: Path, is_shared: bool = False) -> None:
        self._is_shared = is_shared
        self._folder = run_folder / CACHE
        self._source_digest = source_digest()

    def get(self, name: str, key: str) -> bytes | None:
        with suppress(OSError), self._path(name, key).open("rb") as file:
            checksum = file.read(_CHECKSUM_BYTES)
            content = file.read()
            if checksum == self._checksum(key, content):
                return content
        return None

    def put(self, name: str, key: str, content: bytes) -> None:
        with suppress(OSError):  # a full disk costs the next update time, and nothing else
            self._folder.mkdir(parents=True, exist_ok=True)
            with replacing(self._path(name, key)) as draft, draft.open("wb") as file:
                file.write(self._checksum(key, content))
                file.write(content)

    def _path(self, name: str, key: str) -> Path:
        return self._folder / (f"{name}-{key[:_KEY_CHARACTERS]}" if self._is_shared else name)

    def _checksum(self, key: str, content: bytes) -> bytes:
        checksum = hashlib.sha256(f"{self._source_digest} {key}".encode())
        checksum.update(content)
        return checksum.digest()
