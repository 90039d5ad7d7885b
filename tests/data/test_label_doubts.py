"""Labels that could be read in two ways are read in the right one, or stop the run."""

import json

import pytest

import recil
from tests.support.tables import read_labels

PHOTOS = ["images/1.png", "images/2.png"]
BY_CAMERA = ["cam1/1.png", "cam1/2.png", "cam2/3.png", "cam2/4.png"]


def label_studio(*tasks, address="/data/upload/1/{}.png"):
    """Return an export in which photo N has the Nth task: a list with each annotator's result."""
    records = []
    for number, results in enumerate(tasks, 1):
        annotations = [{"result": result} for result in results]
        records.append({"data": {"image": address.format(number)}, "annotations": annotations})
    return {"project.json": json.dumps(records)}


def result(answer_type, value):
    return [{"from_name": "part", "type": answer_type, "value": {answer_type: [value]}}]


def cvat(*images):
    """Return an export in which photo N has the Nth subset and tag."""
    elements = "".join(
        f'<image id="{number}" name="{number}.png" subset="{subset}">{tag}</image>'
        for number, (subset, tag) in enumerate(images, 1)
    )
    return {"annotations.xml": f"<annotations>{elements}</annotations>"}


def test_a_taxonomys_leaves_of_one_name_stay_two_classes():
    tables = label_studio([result("taxonomy", ["Bolt", "M6"])], [result("taxonomy", ["Nut", "M6"])])
    assert read_labels(PHOTOS, tables).classes == ["Bolt > M6", "Nut > M6"]


def test_json_min_gives_the_annotators_answers_and_not_the_imported_labels():
    tasks = [
        {"image": f"{number}.png", "label": "old", "id": number, "part": part, "annotator": 1}
        for number, part in enumerate(["bolt", "nut"], 1)
    ]
    assert read_labels(PHOTOS, {"project.json": json.dumps(tasks)}).classes == ["bolt", "nut"]


@pytest.mark.parametrize(
    ("text", "right"),
    [
        ("annotator,id,image,label,part\n1,1,1.png,old,bolt\n1,2,2.png,older,nut", "part"),
        ("file,label,corrected_label\n1.png,nut,bolt\n2.png,nut,nut", "corrected_label"),
    ],
)
def test_two_columns_that_disagree_are_both_named_and_an_option_decides(text, right):
    with pytest.raises(recil.InputError, match=f"(?s)label.*{right}.*--class-column"):
        read_labels(PHOTOS, {"labels.csv": text})
    assert read_labels(PHOTOS, {"labels.csv": text}, class_column=right).classes == ["bolt", "nut"]


def test_a_cvat_attribute_holds_the_class_where_all_tags_are_the_same():
    tag = '<tag label="part"><attribute name="kind">{}</attribute></tag>'
    tables = cvat(("default", tag.format("bolt")), ("default", tag.format("nut")))
    assert read_labels(PHOTOS, tables).classes == ["bolt", "nut"]


def test_freely_named_cvat_subsets_are_no_split():
    tables = cvat(("week1", '<tag label="x"/>'), ("default_1", '<tag label="y"/>'))
    photos = ["images/week1/1.png", "images/default_1/2.png"]
    assert read_labels(photos, tables).classes == [
        "y",
        "x",
    ]


def test_a_photo_in_two_splits_is_trained_on_and_named():
    text = "file,class,split\n1.png,x,train\n1.png,x,val\n2.png,x,val"
    labels = read_labels(PHOTOS, {"labels.csv": text})
    assert labels.classes == ["x train", "x val"]
    assert "two parts of the split" in labels.warnings


@pytest.mark.parametrize(
    "tables",
    [
        {
            "metadata.jsonl": "\n".join(
                json.dumps({"file_name": file, "label": name})
                for file, name in zip(BY_CAMERA, "xyxy", strict=True)
            )
        },
        {"labels.txt": "cam1/1.png x\ncam1/2.png y\ncam2/3.png x\ncam2/4.png y\n"},
    ],
)
def test_json_lines_and_lists_win_over_the_cameras_folders(tables):
    assert read_labels(BY_CAMERA, tables).classes == ["x", "y", "x", "y"]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("labels.csv", "file,class\n1.png,Öse".encode("cp1252"), "not UTF-8"),
        ("labels.csv", "file,class\n1.png,bolt".encode("utf-16"), "not UTF-8"),
        ("labels.csv", "file,class\n", "has no rows"),
        ("metadata.jsonl", "", "has no rows"),
        ("labels.xlsx", b"PK\3\4", "a spreadsheet"),
        ("metadata.parquet", b"PAR1", "a Parquet file"),
        ("info.labels", "{}", "Edge Impulse"),
        ("log.csv", "file,exposure\n1.png,10\n3.png,20", "has no column `class`"),
    ],
)
def test_a_file_that_may_hold_labels_is_never_passed_over(name, content, cause):
    with pytest.raises(recil.InputError, match=f"(?s){name}.*{cause}.*--labels none"):
        read_labels(BY_CAMERA, {name: content})
    by_folders = read_labels(BY_CAMERA, {name: content}, labels="none")
    assert by_folders.classes == [
        "cam1",
        "cam1",
        "cam2",
        "cam2",
    ]


def test_label_studios_empty_results_and_addresses_of_uploads():
    address = "/storage-data/uploaded/?filepath=upload/1/{}.png"
    tables = label_studio([None, result("choices", "x")], [None], address=address)
    labels = read_labels(PHOTOS, tables)
    assert labels.by_file == {"images/1.png": "x"}
    assert "unlabelled (1): images/2.png" in labels.warnings


def test_each_annotator_may_have_a_table():
    text = "annotator,choice,image\n{0},x,/data/upload/{0}/{0}a1b2c3d-1.png\n"
    text += "{0},{1},/data/upload/{0}/{0}f1b2c3d-2.png"
    tables = {"anna.csv": text.format(1, "y"), "ben.csv": text.format(2, "z")}
    labels = read_labels(PHOTOS, tables)
    assert labels.by_file == {"images/1.png": "x"}
    assert "with several labels (1): images/2.png" in labels.warnings
