"""Renders HTML pages from templates. Values are escaped, and pictures are embedded in the page."""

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

if TYPE_CHECKING:  # the station renders a page, and should not load matplotlib for it
    from matplotlib.figure import Figure

_THUMBNAIL_PX = 160
_COMMAND_OR_OPTION = re.compile(r"`([^`]+)`|(?<![\w-])(--[a-z-]+)")


def render_page(template: str, **values: object) -> str:
    """Return the HTML of a template in `reports/templates`, rendered with `values`."""
    environment = Environment(
        loader=PackageLoader("recil.reports"), autoescape=True, undefined=StrictUndefined
    )
    environment.filters["with_code"] = _with_code
    environment.filters["wrappable"] = _wrappable
    now = f"{datetime.now():%Y-%m-%d %H:%M}"
    return environment.get_template(template).render(version=__version__, written=now, **values)


def write_page(path: Path, template: str, **values: object) -> None:
    """Render a template with `values`, and replace the file at `path` with the result."""
    html = render_page(template, **values)
    with replacing(path) as draft:
        draft.write_text(html, encoding="utf-8", errors="backslashreplace")


def data_url(picture: bytes, image_format: str) -> str:
    """Return the data URL of an image file's content, which is in the format "png" or "jpeg"."""
    return f"data:image/{image_format};base64,{base64.b64encode(picture).decode()}"


def embedded_photo(photo: Image.Image) -> str:
    """Return a photo as the data URL of a JPEG."""
    jpeg = io.BytesIO()
    photo.save(jpeg, "JPEG", quality=85)
    return data_url(jpeg.getvalue(), "jpeg")


def embedded_figure(figure: "Figure") -> str:
    """Return a figure as the data URL of a PNG."""
    png = io.BytesIO()
    figure.savefig(png, format="png", dpi=160)
    return data_url(png.getvalue(), "png")


def embedded_thumbnail(source: Source, framing: Framing, file: str) -> str | None:
    """Return the data URL of a photo's thumbnail, or None if the photo cannot be read."""
    thumbnail_framing = framing._replace(size_px=_THUMBNAIL_PX)
    try:
        return embedded_photo(source.load(file, thumbnail_framing).square)
    except Exception:  # each decoder and archive format raises its own type
        return None


def _with_code(text: str) -> Markup:
    """Escape a sentence, and set its `commands` and its --options in code type."""
    escaped = str(escape(text))
    return Markup(_COMMAND_OR_OPTION.sub(r"<code>\1\2</code>", escaped))


def _wrappable(name: str) -> Markup:
    """Escape a name, and let a line break after its underscores instead of in mid-word."""
    return Markup("_<wbr>").join(name.split("_"))
