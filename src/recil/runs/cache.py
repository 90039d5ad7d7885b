"""A run's cache: what its next update would otherwise compute again. It may be deleted freely."""

import hashlib
from contextlib import suppress
from pathlib import Path

from recil.files import replacing
from recil.host import source_digest
from recil.runs.folder import CACHE

_SEAL_BYTES = hashlib.sha256().digest_size


class RunCache:
    """Holds one entry for each name. An entry that is damaged, or has another key, is not found."""

    def __init__(self, run_folder: Path) -> None:
        self._folder, self._code = run_folder / CACHE, source_digest()

    def get(self, name: str, key: str) -> bytes | None:
        with suppress(OSError), (self._folder / name).open("rb") as file:
            seal, content = file.read(_SEAL_BYTES), file.read()
            if seal == self._seal(key, content):
                return content
        return None

    def put(self, name: str, key: str, content: bytes) -> None:
        with suppress(OSError):  # a full disk costs the next update time, and nothing else
            self._folder.mkdir(parents=True, exist_ok=True)
            with replacing(self._folder / name) as draft, draft.open("wb") as file:
                file.writelines([self._seal(key, content), content])

    def _seal(self, key: str, content: bytes) -> bytes:
        seal = hashlib.sha256(f"{self._code} {key}".encode())
        seal.update(content)
        return seal.digest()
