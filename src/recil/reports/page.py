"""Fills an HTML template. Every value is escaped, and every picture is embedded in the page."""

import base64
import io
import re
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape
from PIL import Image

from recil.data.decoding import Framing
from recil.data.source import Source
from recil.files import replacing
from recil.version import __version__

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def filled(template: str, **values: object) -> str:
    templates = Environment(
        loader=PackageLoader("recil.reports"), autoescape=True, undefined=StrictUndefined
    )
    templates.filters["with_code"] = _with_code
    templates.filters["wrappable"] = _wrappable
    written = f"{datetime.now():%Y-%m-%d %H:%M}"
    return templates.get_template(template).render(version=__version__, written=written, **values)


def write_page(path: Path, template: str, **values: object) -> None:
    text = filled(template, **values)
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8", errors="backslashreplace")


def embedded(picture: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(picture).decode()}"


def embedded_photo(photo: Image.Image) -> str:
    jpeg = io.BytesIO()
    photo.save(jpeg, "JPEG", quality=85)
    return embedded(jpeg.getvalue(), "jpeg")


def embedded_figure(figure: "Figure") -> str:
    png = io.BytesIO()
    figure.savefig(png, format="png", dpi=160)
    return embedded(png.getvalue(), "png")


def _with_code(text: str) -> Markup:
    """Escape a sentence, and set its `commands` and its --options in code type."""
    return Markup(
        re.sub(r"`([^`]+)`|(?<![\w-])(--[a-z-]+)", r"<code>\1\2</code>", str(escape(text)))
    )


def _wrappable(name: str) -> Markup:
    """Escape a name, and let a line end after its underscores instead of in mid-word."""
    return Markup("_<wbr>").join(name.split("_"))


_SIZE_PX = 160


def picture_of(source: Source, framing: Framing, file: str) -> str | None:
    """Return a photo as an address that a page can embed, or None if it cannot be read."""
    try:
        return embedded_photo(source.load(file, framing._replace(size_px=_SIZE_PX)).square)
    except Exception:  # each decoder and archive format raises its own type
        return None
