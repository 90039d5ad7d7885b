"""Reads the tags of CVAT's own export, "CVAT for images 1.1"."""

from xml.etree import ElementTree

from recil.data.labels.row import LabelTable, Row, shapes_error
from recil.support.errors import InputError


def read_cvat(name: str, text: str) -> LabelTable:
    """Return a row for each image, or none if the file is no such export."""
    if "<!ENTITY" in text:  # they could expand to gigabytes
        raise InputError(f"{name} declares entities, as no export does.", "Export it again.")
    root = ElementTree.fromstring(text.lstrip())
    images = root.findall("image") if root.tag == "annotations" else []
    has_shapes = root.find("track") is not None or any(len(image) for image in images)
    if has_shapes and root.find("image/tag") is None:
        raise shapes_error(name)
    rows = [
        Row(
            f"image {image.get('id')} of {name}",
            # A project's export has a folder for each subset.
            "/".join(filter(None, (image.get("subset"), image.get("name")))),
            tuple(label for tag in image.findall("tag") if (label := tag.get("label", "").strip())),
            image.get("subset", ""),
        )
        for image in images
    ]
    return LabelTable(name, rows)
