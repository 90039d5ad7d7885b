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


def _copy(shots, folder, name=lambda shot: shot.path.name):
    for shot in shots:
        (target := folder / name(shot)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(shot.path, target)


def _write_csv(path, rows, **options):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, **options).writerows(rows)


def _upload(shot):
    return f"/data/upload/3/0a1b2c3d-{shot.path.name.replace(' ', '_')}"


def _choice(shot):
    return {"choices": shot.classes} if len(shot.classes) > 1 else "".join(shot.classes)


def folders(shots, root):
    for shot in shots:
        if len(shot.classes) < 2:
            _copy([shot], root / shot.split / ("".join(shot.classes) or "no_label"))


def plain_csv(shots, root):
    _copy(shots, root / "images")
    rows = [(one.path.name, name, one.split) for one in shots for name in one.classes or [""]]
    _write_csv(root / "labels.csv", [("file", "class", "split"), *rows])


def label_studio_csv(shots, root):
    _copy(shots, root, lambda shot: f"{shot.split or 'photos'}/{shot.path.name}")
    header = ("annotation_id", "annotator", "choice", "created_at", "id", "image", "lead_time")
    choices = [one if isinstance(one, str) else json.dumps(one) for one in map(_choice, shots)]
    rows = [
        (number, 1, choice, "2026-01-05T10:00:00Z", number, _upload(shot), 2.5)
        for number, (shot, choice) in enumerate(zip(shots, choices, strict=True))
    ]
    _write_csv(root / "project-3.csv", [header, *rows], quoting=csv.QUOTE_NONNUMERIC)


def label_studio_json(shots, root):
    _copy(shots, root / "images")

    def annotation(classes, was_cancelled=False):
        result = {"from_name": "part", "type": "choices", "value": {"choices": classes}}
        return {"result": [result] if classes else [], "was_cancelled": was_cancelled}

    tasks = [
        {
            "id": number,
            "data": {
                "image": f"/data/local-files/?d=line/{quote(shot.path.name)}",
                "split": shot.split,
            },
            "annotations": [annotation(shot.classes), annotation(["skipped"], was_cancelled=True)],
            "predictions": [annotation(["guessed"])],
        }
        for number, shot in enumerate(shots)
    ]
    (root / "project-3.json").write_text(json.dumps(tasks))


def label_studio_json_min(shots, root):
    _copy(shots, root / "upload", lambda shot: _upload(shot).rpartition("/")[2])
    tasks = [
        {"image": _upload(shot), "id": number, "annotator": 1, "split": shot.split}
        | ({"choice": _choice(shot)} if shot.classes else {})
        for number, shot in enumerate(shots)
    ]
    (root / "project-3.json").write_text(json.dumps(tasks))


def cvat(shots, root):
    subsets = {"train": "Train", "val": "Validation", "": "default"}
    _copy(shots, root / "images", lambda shot: f"{subsets[shot.split]}/{shot.path.name}")
    images = [
        f'<image id="{number}" name={quoteattr(shot.path.name)} subset="{subsets[shot.split]}">'
        + "".join(f'<tag label={quoteattr(name)} source="manual"/>' for name in shot.classes)
        + "</image>"
        for number, shot in enumerate(shots)
    ]
    (root / "annotations.xml").write_text(
        f'<?xml version="1.0" encoding="utf-8"?>\n<annotations><version>1.1</version>'
        f"{''.join(images)}</annotations>",
        encoding="utf-8",
    )


def roboflow(shots, root):
    names = sorted({name for shot in shots for name in shot.classes})
    for split in {shot.split for shot in shots}:
        own = [shot for shot in shots if shot.split == split]
        _copy(own, folder := root / ("valid" if split == "val" else "train"))
        rows = [["filename", *names, "Unlabeled"]] + [
            [
                one.path.name,
                *(str(int(name in one.classes)) for name in names),
                str(int(not one.classes)),
            ]
            for one in own
        ]
        (folder / "_classes.csv").write_text("\n".join(map(", ".join, rows)), encoding="utf-8")
    (root / "README.roboflow.txt").write_text("Parts - v1")


TABLE_FORMS = (
    plain_csv,
    label_studio_csv,
    label_studio_json,
    label_studio_json_min,
    cvat,
    roboflow,
)
