"""Fills an HTML template. Every value is escaped, and every picture is embedded in the page."""

import base64
from datetime import datetime
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from recil.support.files import replacing
from recil.version import __version__


def write_page(path: Path, template: str, **values: object) -> None:
    templates = Environment(
        loader=PackageLoader("recil", "."), autoescape=True, undefined=StrictUndefined
    )
    written = f"{datetime.now():%Y-%m-%d %H:%M}"
    text = templates.get_template(template).render(version=__version__, written=written, **values)
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8", errors="backslashreplace")


def embedded(picture: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(picture).decode()}"
