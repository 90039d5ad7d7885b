"""Makes the small pictures of photos that pages show."""

from recil.data.decoding import Framing
from recil.data.source import Source
from recil.support.page import embedded_photo

_SIZE_PX = 160


def picture_of(source: Source, framing: Framing, file: str) -> str | None:
    """Return a photo as an address that a page can embed, or None if it cannot be read."""
    try:
        return embedded_photo(source.load(file, framing._replace(size_px=_SIZE_PX)).square)
    except Exception:  # each decoder and archive format raises its own type
        return None
