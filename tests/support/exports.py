"""Writes labelled photos as each labelling tool exports them."""

import csv
import json
import shutil
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote
from xml.sax.saxutils import quoteattr


class Shot(NamedTuple):
    path: Path  # its name must differ from all others'
    classes: tuple[str, ...]
    split: str = ""  # train, val or nothing


def folders(shots, root):
    """Write class folders, which cannot hold a photo with several classes."""
    for shot in shots:
        if len(shot.classes) < 2:
            class_name = shot.classes[0] if shot.classes else "no_label"
            _copy(shot, root / shot.split / class_name)


def plain_csv(shots, root):
    rows = [("file", "class", "split")]
    for shot in shots:
        _copy(shot, root / "images")
        rows += [(shot.path.name, name, shot.split) for name in shot.classes or [""]]
    _write_csv(root / "labels.csv", rows)


def label_studio_csv(shots, root):
    rows = [("annotation_id", "annotator", "choice", "created_at", "id", "image", "lead_time")]
    for number, shot in enumerate(shots):
        _copy(shot, root / (shot.split or "photos"))
        choice = _choice(shot)
        cell = choice if isinstance(choice, str) else json.dumps(choice)
        rows.append((number, 1, cell, "2026-01-05T10:00:00Z", number, _upload_address(shot), 2.5))
    _write_csv(root / "project-3.csv", rows, quoting=csv.QUOTE_NONNUMERIC)


def label_studio_json(shots, root):
    def annotation(classes, was_cancelled=False):
        result = {"from_name": "part", "type": "choices", "value": {"choices": classes}}
        return {"result": [result] if classes else [], "was_cancelled": was_cancelled}

    tasks = []
    for number, shot in enumerate(shots):
        _copy(shot, root / "images")
        address = f"/data/local-files/?d=line/{quote(shot.path.name)}"
        cancelled = annotation(["skipped"], was_cancelled=True)
        tasks.append(
            {
                "id": number,
                "data": {"image": address, "split": shot.split},
                "annotations": [annotation(shot.classes), cancelled],
                "predictions": [annotation(["guessed"])],
            }
        )
    (root / "project-3.json").write_text(json.dumps(tasks))


def label_studio_json_min(shots, root):
    tasks = []
    for number, shot in enumerate(shots):
        address = _upload_address(shot)
        _copy(shot, root / "upload", name=address.rpartition("/")[2])
        task = {"image": address, "id": number, "annotator": 1, "split": shot.split}
        if shot.classes:
            task["choice"] = _choice(shot)
        tasks.append(task)
    (root / "project-3.json").write_text(json.dumps(tasks))


def cvat(shots, root):
    images = []
    for number, shot in enumerate(shots):
        subset = {"train": "Train", "val": "Validation", "": "default"}[shot.split]
        _copy(shot, root / "images" / subset)
        tags = "".join(f'<tag label={quoteattr(name)} source="manual"/>' for name in shot.classes)
        file = quoteattr(shot.path.name)
        images.append(f'<image id="{number}" name={file} subset="{subset}">{tags}</image>')
    (root / "annotations.xml").write_text(
        f'<?xml version="1.0" encoding="utf-8"?>\n<annotations><version>1.1</version>'
        f"{''.join(images)}</annotations>",
        encoding="utf-8",
    )


def roboflow(shots, root):
    names = sorted({name for shot in shots for name in shot.classes})
    header = ", ".join(["filename", *names, "Unlabeled"])
    lines_by_folder = {}
    for shot in shots:
        folder = root / ("valid" if shot.split == "val" else "train")
        _copy(shot, folder)
        flags = ["1" if name in shot.classes else "0" for name in names]
        is_unlabelled = "0" if shot.classes else "1"
        lines = lines_by_folder.setdefault(folder, [header])
        lines.append(", ".join([shot.path.name, *flags, is_unlabelled]))
    for folder, lines in lines_by_folder.items():
        (folder / "_classes.csv").write_text("\n".join(lines), encoding="utf-8")
    (root / "README.roboflow.txt").write_text("Parts - v1")


TABLE_FORMS = (
    plain_csv,
    label_studio_csv,
    label_studio_json,
    label_studio_json_min,
    cvat,
    roboflow,
)


def _copy(shot, folder, name=None):
    folder.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(shot.path, folder / (name or shot.path.name))


def _write_csv(path, rows, **options):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, **options).writerows(rows)


def _upload_address(shot):
    return f"/data/upload/3/0a1b2c3d-{shot.path.name.replace(' ', '_')}"


def _choice(shot):
    """Return Label Studio's answer: a class, or a mapping for several."""
    if len(shot.classes) > 1:
        return {"choices": shot.classes}
    return shot.classes[0] if shot.classes else ""
