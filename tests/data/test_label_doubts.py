"""Labels that could be read in two ways are read in the right one, or stop the run."""

import json

import pytest

import recil
from tests.support.tables import read

PHOTOS = ["images/1.png", "images/2.png"]
BY_CAMERA = ["cam1/1.png", "cam1/2.png", "cam2/3.png", "cam2/4.png"]


def classes(photos, tables, **options):
    return list(read(photos, tables, **options)[0].values())


def label_studio(*results, address="/data/upload/1/{}.png"):
    tasks = [
        {"data": {"image": address.format(number)}, "annotations": [{"result": one} for one in own]}
        for number, own in enumerate(results, 1)
    ]
    return {"project.json": json.dumps(tasks)}


def answer(kind, value):
    return [{"from_name": "part", "type": kind, "value": {kind: [value]}}]


def cvat(*images):
    listed = "".join(
        f'<image id="{number}" name="{number}.png" subset="{subset}">{tag}</image>'
        for number, (subset, tag) in enumerate(images, 1)
    )
    return {"annotations.xml": f"<annotations>{listed}</annotations>"}


def test_a_taxonomys_leaves_of_one_name_stay_two_classes():
    tables = label_studio([answer("taxonomy", ["Bolt", "M6"])], [answer("taxonomy", ["Nut", "M6"])])
    assert classes(PHOTOS, tables) == ["Bolt > M6", "Nut > M6"]


def test_json_min_gives_the_annotators_answers_and_not_the_imported_labels():
    tasks = [
        {"image": f"{number}.png", "label": "old", "id": number, "part": part, "annotator": 1}
        for number, part in enumerate(["bolt", "nut"], 1)
    ]
    assert classes(PHOTOS, {"project.json": json.dumps(tasks)}) == ["bolt", "nut"]


@pytest.mark.parametrize(
    ("text", "right"),
    [
        ("annotator,id,image,label,part\n1,1,1.png,old,bolt\n1,2,2.png,older,nut", "part"),
        ("file,label,corrected_label\n1.png,nut,bolt\n2.png,nut,nut", "corrected_label"),
    ],
)
def test_two_columns_that_disagree_are_both_named_and_an_option_decides(text, right):
    with pytest.raises(recil.InputError, match=f"(?s)label.*{right}.*--class-column"):
        read(PHOTOS, {"labels.csv": text})
    assert classes(PHOTOS, {"labels.csv": text}, class_column=right) == ["bolt", "nut"]


def test_a_cvat_attribute_holds_the_class_where_all_tags_are_the_same():
    tag = '<tag label="part"><attribute name="kind">{}</attribute></tag>'
    tables = cvat(("default", tag.format("bolt")), ("default", tag.format("nut")))
    assert classes(PHOTOS, tables) == ["bolt", "nut"]


def test_freely_named_cvat_subsets_are_no_split():
    tables = cvat(("week1", '<tag label="x"/>'), ("default_1", '<tag label="y"/>'))
    assert classes(["images/week1/1.png", "images/default_1/2.png"], tables) == ["y", "x"]


def test_a_photo_in_two_splits_is_trained_on_and_named():
    text = "file,class,split\n1.png,x,train\n1.png,x,val\n2.png,x,val"
    found, warnings = read(PHOTOS, {"labels.csv": text})
    assert list(found.values()) == ["x train", "x val"]
    assert "two parts of the split" in warnings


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
    assert classes(BY_CAMERA, tables) == list("xyxy")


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
        read(BY_CAMERA, {name: content})
    assert classes(BY_CAMERA, {name: content}, labels="none") == ["cam1", "cam1", "cam2", "cam2"]


def test_label_studios_empty_results_and_addresses_of_uploads():
    address = "/storage-data/uploaded/?filepath=upload/1/{}.png"
    tables = label_studio([None, answer("choices", "x")], [None], address=address)
    found, warnings = read(PHOTOS, tables)
    assert found == {"images/1.png": "x"}
    assert "unlabelled (1): images/2.png" in warnings


def test_each_annotator_may_have_a_table():
    text = "annotator,choice,image\n{0},x,/data/upload/{0}/{0}a1b2c3d-1.png\n"
    text += "{0},{1},/data/upload/{0}/{0}f1b2c3d-2.png"
    found, warnings = read(
        PHOTOS, {"anna.csv": text.format(1, "y"), "ben.csv": text.format(2, "z")}
    )
    assert found == {"images/1.png": "x"}
    assert "with several labels (1): images/2.png" in warnings
