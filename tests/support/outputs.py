"""Reads back what recil writes for people."""

import csv
from html.parser import HTMLParser

from PIL import Image


class Page(HTMLParser):
    """An HTML file's text, the names of its tags, and the addresses that it links to or embeds."""

    def __init__(self, path):
        super().__init__()
        self.text = ""
        self.tags = set()
        self.addresses = []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.addresses += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def read_csv(path):
    """Return a CSV file's rows as dictionaries."""
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def is_drawn_figure(path):
    """Return whether a file is a PNG that is not blank, or a PDF with text on a page."""
    if path.suffix == ".pdf":
        content = path.read_bytes()
        return content.startswith(b"%PDF") and b"/FontDescriptor" in content
    with Image.open(path) as image:
        has_few_colours = image.getcolors(maxcolors=100) is not None
        return image.format == "PNG" and not has_few_colours
