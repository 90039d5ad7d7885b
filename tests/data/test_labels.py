"""Labels from tables and from labelling tools."""

import json
import re
import shutil
from pathlib import Path

import pytest

import recil
from tests.support import exports
from tests.support.catalogs import decoded_catalog
from tests.support.exports import TABLE_FORMS, Shot
from tests.support.photos import COLOURS, write_photo, write_scene
from tests.support.runs import series, small_run
from tests.support.station import RUN, answers, deployed_classes, update
from tests.support.tables import read_labels

CLASSES = ("bolt M4", "Öse", "007")
IN_FOLDERS = ["x/1.png", "x/2.png", "y/3.png", "y/4.png"]

each_form = pytest.mark.parametrize("form", TABLE_FORMS, ids=lambda form: form.__name__)


def write_scenes(is_split=False, stem="shot ä"):
    """Write six photos of each of `CLASSES`, to be exported. No two are near-duplicates."""
    shots = []
    for number in range(18):
        path = Path(f"originals/{stem}{number}.png")
        write_scene(path, number)
        split = "val" if number < 6 else "train"
        shots.append(Shot(path, (CLASSES[number % 3],), split if is_split else ""))
    return shots


def write_colours(counts):
    """Write photos that a tiny model can learn, to be exported: each class has one colour."""
    shots = []
    for label, (name, count) in enumerate(counts.items()):
        for number in range(count):
            path = Path(f"originals/{name}{number}.png")
            write_photo(path, COLOURS[label], seed=100 * label + number)
            shots.append(Shot(path, (name,)))
    return shots


def write_table(text, files=("a.png", "b.png", "c.png", "d.png")):
    """Write data/labels.csv, with photos beside it."""
    for seed, file in enumerate(files):
        write_photo(Path("data", file), seed=seed)
    Path("data/labels.csv").write_text(text, encoding="utf-8", newline="")


def relabelled(shots, *classes):
    return [shot._replace(classes=classes) for shot in shots]


def labels_by_pixels(catalog):
    return {(photo.digest, photo.class_name, photo.split) for photo in catalog.photos}


def classes_by_file():
    return {photo.file: photo.class_name for photo in decoded_catalog().photos}


@each_form
@pytest.mark.parametrize("is_split", [False, True])
def test_each_form_gives_the_classes_and_the_split_of_class_folders(form, is_split):
    # An upload loses the spaces in its name, and the split goes by names.
    stem = "shot_ä" if form is exports.label_studio_json_min else "shot ä"
    shots = write_scenes(is_split, stem)
    exports.folders(shots, Path("folders"))
    form(shots, Path("data"))
    archive = shutil.make_archive("export", "zip", base_dir="data")

    expected = decoded_catalog("folders")
    for data in ("data", archive):
        catalog = decoded_catalog(data)
        assert catalog.classes == expected.classes
        assert labels_by_pixels(catalog) == labels_by_pixels(expected)
        for warning in catalog.warnings:
            assert re.search("too few|README", warning)


@each_form
def test_unlabelled_doubly_labelled_and_missing_photos_are_counted_and_named(form):
    shots = write_scenes()
    shots[0] = shots[0]._replace(classes=())
    shots[1] = shots[1]._replace(classes=CLASSES[:2])
    form(shots, Path("data"))
    (missing,) = Path("data").rglob("*ä2.png")
    missing.rename(missing.with_name("stray.png"))

    catalog = decoded_catalog()
    assert len(catalog.photos) == 15
    warnings = "\n".join(catalog.warnings)
    for reason, file in (
        ("unlabelled", "0.png"),
        ("with several labels", "1.png"),
        ("but missing", "2.png"),
        ("left out, not in", "stray.png"),
    ):
        assert re.search(rf"{reason}.* \(1\): .*{file}$", warnings, re.MULTILINE)


@pytest.mark.parametrize(
    "text",
    [
        "file,class\na.png,x\nb.png,x\nc.png,y\nd.png,y",
        "\ufeffsep=;\r\nMy labels;\r\n;\r\nKlasse; Datei\r\n"
        "x ;a.png\r\nx;b.png\r\n;\r\ny;c.png\r\ny;d.png",
        "a.png\tx\nb.png\tx\nc.png\ty\nd.png\ty\n",
        ",Image ID,Label,label_id\n0,a,x,0\n1,b,x,0\n2,c,y,1\n3,d,y,1\n",
        "path,kind\nC:\\line\\A.PNG,x\n./b.png,x\ns3://line/c.png,y\nd.png,y\nd.png,y\nAs of May\n",
        "file,labels\na.png,['x']\nb.png,['x']\nc.png,['y']\nd.png,['y']\ne.png,[]\n",
        "filename,x,y\na.png,1,0\nb.png,TRUE,\nc.png,0,1\nd.png,0.0,1.0\n",
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(text):
    write_table(text)
    assert classes_by_file() == {"a.png": "x", "b.png": "x", "c.png": "y", "d.png": "y"}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("file,a,b\n1/a.png,x,p\n2/a.png,y,q", "which column has their classes"),
        ("file,class,label\n1/a.png,x,p\n2/a.png,y,q", "several columns for the class"),
        ("file,class\na.png,x", "line 2 of labels.csv, a.png could be any of 1/a.png, 2/a.png"),
        ("file,class\n1/a.png,Bolt\n2/a.png,bolt", "'Bolt' and 'bolt'"),
        ("file,class,split\n1/a.png,x,trian\n2/a.png,y,val", "line 2 .* is trian"),
        ("file,class\n1/a.png,x\n2/a.png,y,z", "Line 3 .* more cells"),
        ("file,class,context\n1/a.png,x,<b>\n2/a.png,y,c", "cannot be called '<b>'"),
        ("file,x,y,w,h,class\n1/a.png,0,0,1,1,x", "detection or segmentation"),
        ("file,class\n1/a.png,1\n2/a.png,1.0", "'1' and '1.0'"),
        ('file,class\n1/a.png,"x\n2/a.png,y\n', "Close the quote"),
        ("image,label,choice\n1/a.png,x,p\n2/a.png,y,q", "several columns for the class"),
        ("file,class,xmin,ymin\n1/a.png,x,0,0\n2/a.png,y,0,0", "detection or segmentation"),
    ],
)
def test_a_doubtful_table_is_refused_with_its_cause(text, cause):
    write_table(text, ["1/a.png", "2/a.png"])
    with pytest.raises(recil.InputError, match=cause):
        decoded_catalog(labels="data/labels.csv")


def test_a_missing_photo_is_not_taken_for_its_namesake_in_another_folder():
    files = ["1/a.png", "1/b.png", "2/b.png", "2/c.png", "2/d.png"]
    write_table("file,class\n1/a.png,x\n1/b.png,x\n1/d.png,x\n2/b.png,y\n2/c.png,y", files)
    assert "2/d.png" not in classes_by_file()


def test_a_table_in_another_encoding_is_blamed_rather_than_the_folders():
    write_table("", ["images/a.png"])
    Path("data/labels.csv").write_bytes("file,class\na.png,Öse".encode("cp1252"))
    with pytest.raises(recil.InputError, match=r"labels\.csv is not UTF-8"):
        decoded_catalog()


def test_a_table_that_repeats_some_class_folders_hides_no_photo_and_one_that_differs_wins():
    files = [f"{name}/{shot}.png" for name in "xy" for shot in range(3)]
    write_table("file,class\nx/0.png,x\ny/0.png,y", files)
    assert len(decoded_catalog().photos) == 6
    write_table("file,class\nx/0.png,p\nx/1.png,q\ny/0.png,p\ny/1.png,q", files)
    assert decoded_catalog().classes == ["p", "q"]
    assert decoded_catalog(labels="none").classes == ["x", "y"]


def test_contexts_and_sessions_come_from_their_columns():
    files = []
    lines = ["file,class,context,session"]
    for name, context in (("x", "lab"), ("y", "with_hand")):
        for number, session in enumerate("AAAABBBBCCCC"):
            files.append(f"{name}{number}.png")
            lines.append(f"{files[-1]},{name},{context},{session}")
    write_table("\n".join(lines), files)

    catalog = decoded_catalog(split="session")
    last_session = {f"{name}{number}.png" for name in "xy" for number in (8, 9, 10, 11)}
    assert {photo.file for photo in catalog.val} == last_session
    assert {photo.context for photo in catalog.photos} == {"lab", "handheld"}
    assert catalog.one_session == []


def test_an_update_learns_new_rows_and_corrected_ones_and_needs_its_table():
    shots = write_colours({"a": 10, "b": 10, "c": 10})
    first_export = shots[:20]
    first_export[1:3] = relabelled(shots[1:3], "b")  # by mistake
    exports.plain_csv(first_export, Path("data"))
    small_run("data", [2], method="layer-lda", out=RUN)
    assert not update().has_task

    exports.plain_csv(shots, Path("data"))
    result = update()
    assert result.classes == ["c"]
    assert result.changes.moved_photos == {"b": 2}
    paths = [shot.path for shot in shots]
    assert answers(*paths) == [shot.classes[0] for shot in shots]
    assert not update().has_task

    Path("data/labels.csv").rename("elsewhere.csv")
    with pytest.raises(recil.InputError, match="took its classes from a table"):
        update()
    assert not update(labels="elsewhere.csv").has_task
    assert deployed_classes() == ["a", "b", "c"]


def test_test_photos_evaluate_and_inspect_read_tables_too():
    shots = write_colours({"a": 14, "b": 14})
    a_shots = shots[:14]
    b_shots = shots[14:]
    exports.folders(a_shots[:10] + b_shots[:10], Path("folders"))
    # One of the eight test photos has the wrong label.
    exports.cvat(a_shots[10:] + b_shots[10:13] + relabelled(b_shots[13:], "a"), Path("tested"))

    run = small_run("folders", [2], method="layer-lda", test="tested")
    assert series(run, "accuracy/test") == [87.5]
    assert recil.evaluate(run.folder, "tested").accuracy == 87.5

    Path("tested/annotations.xml").rename("outside.xml")
    assert recil.evaluate(run.folder, "tested", labels="outside.xml").accuracy == 87.5
    inspection = recil.inspect("tested", labels="outside.xml", backbone="none")
    sizes = [(entry.name, len(entry.photos)) for entry in inspection.classes]
    assert sizes == [("a", 5), ("b", 3)]


BOX = {"type": "rectanglelabels", "from_name": "label", "value": {"x": 1, "rectanglelabels": ["a"]}}
# The files that each format adds to the photos: their text, or None for an image.
DETECTIONS = {
    "yolo": {"data.yaml": "names: [a]", "train/labels/0.txt": "0 0.5 0.5 0.2 0.2\n"},
    "voc": {"Annotations/0.xml": "<annotation><object><bndbox/></object></annotation>"},
    "coco": {"train/_annotations.coco.json": json.dumps({"annotations": [{"bbox": [0, 0, 1, 1]}]})},
    "csv": {"train/_annotations.csv": "filename,class,xmin,xmax\n0.png,a,1,2"},
    "cvat": {
        "annotations.xml": '<annotations><image name="0.png"><box label="a"/></image></annotations>'
    },
    "label studio": {
        "tasks.json": json.dumps([{"data": {"image": "0.png"}, "annotations": [{"result": [BOX]}]}])
    },
    "masks": {"train/masks/0.png": None, "valid/masks/1.png": None},
    "named masks": {"train/images/0_mask.png": None},
}


@pytest.mark.parametrize("form", DETECTIONS)
@pytest.mark.parametrize("increments", [None, 1])
def test_a_detection_or_segmentation_export_is_refused(form, increments):
    files = {"train/images/0.png": None, "valid/images/1.png": None} | DETECTIONS[form]
    for name, text in files.items():
        path = Path("data", name)
        path.parent.mkdir(parents=True, exist_ok=True)
        if text:
            path.write_text(text)
        else:
            write_photo(path)
    with pytest.raises(recil.InputError, match=r"detection or segmentation.*recil classifies"):
        decoded_catalog(increments=increments)


def test_class_folders_with_boxes_beside_their_photos_are_read():
    exports.folders(write_scenes(), Path("data"))
    Path("data/007/shot ä2.xml").write_text("<annotation><bndbox/></annotation>")
    catalog = decoded_catalog()
    assert len(catalog.photos) == 18
    assert "shot ä2.xml marks regions" in catalog.warnings[0]


@pytest.mark.parametrize("folder", ["images", "Export/JPEGImages", "2026-01-05", "default"])
def test_one_class_by_accident_is_refused_unless_its_depth_is_given(folder):
    exports.folders(relabelled(write_scenes(), folder), Path("data"))
    depth = 1 + folder.count("/")
    with pytest.raises(recil.InputError, match=f"(?s)the only class.*--class-depth {depth}"):
        decoded_catalog()
    assert decoded_catalog(class_depth=depth).classes == [folder.rpartition("/")[2]]


def test_a_deliberate_single_class_works_with_a_warning():
    exports.folders(relabelled(write_scenes(), "bolt"), Path("data"))
    assert "bolt is the only class" in decoded_catalog().warnings[0]


@pytest.mark.parametrize("name", ["no_label", "Unlabeled", "_unlabelled", "untagged images"])
def test_a_folder_of_unlabelled_photos_is_no_class(name):
    shots = write_scenes()
    shots[0] = shots[0]._replace(classes=(name,))
    exports.folders(shots, Path("data"))
    catalog = decoded_catalog()
    assert sorted(catalog.classes) == sorted(CLASSES)
    assert f"left out, unlabelled (1): {name}/shot ä0.png" in catalog.warnings


@pytest.mark.parametrize("pasted", ["bolt\0", "bo\u200blt", "\x1b[32mbolt\x1b[0m", "\uff42olt"])
def test_a_class_that_only_looks_like_another_is_refused(pasted):
    write_table(f"file,class\na.png,bolt\nb.png,{pasted}\nc.png,nut\nd.png,nut\n")
    with pytest.raises(recil.InputError, match="hidden characters"):
        decoded_catalog()


def test_a_run_does_not_go_on_without_the_table_of_most_photos():
    exports.roboflow(write_scenes(is_split=True), Path("data"))
    table = Path("data/train/_classes.csv")
    table.write_text(table.read_text().replace("\n", ", checked\n"))
    with pytest.raises(recil.InputError, match=r"train/_classes\.csv lists photos, but"):
        decoded_catalog()


@pytest.mark.parametrize(
    "tables",
    [
        {"train.csv": "x/1.png,x\ny/3.png,y", "val_labels.csv": "x/2.png,x\ny/4.png,y"},
        {"a.csv": "file,class,split\n1.png,x,\n2.png,x,test\n3.png,y,\n4.png,y,test"},
        {"a.csv": "file,class,fold\n1.png,x,train\n2.png,x,val\n3.png,y,train\n4.png,y,val"},
        {"a.csv": "file,class,is_valid\n1.png,x,False\n2.png,x,True\n3.png,y,0\n4.png,y,1"},
    ],
)
def test_a_stated_split_is_kept_however_it_is_stated(tables):
    assert read_labels(IN_FOLDERS, tables).classes == ["x train", "x val", "y train", "y val"]


@pytest.mark.parametrize(
    ("tables", "warning"),
    [
        ({"a.csv": "file,class\n1.png,x\n9.png,y"}, "repeats the class folders. It names missing"),
        ({"sample_submission.csv": "id,label\n1,y\n2,y"}, "sample_submission.csv"),
        (
            {"test_rig.csv": "file,class\n1.png,x", "drive_train.csv": "file,class\n3.png,y"},
            "repeats",
        ),
    ],
)
def test_other_tables_do_not_replace_class_folders(tables, warning):
    labels = read_labels(IN_FOLDERS, tables)
    assert labels.classes == ["x", "x", "y", "y"]
    assert warning in labels.warnings


def test_a_table_may_name_the_folders_below_those_that_would_be_taken():
    files = ["screws/m4/1.png", "screws/m5/2.png", "nuts/hex/3.png", "nuts/cap/4.png"]
    table = "file,class\n" + "\n".join(f"{file},{file.split('/')[1]}" for file in files)
    assert sorted(read_labels(files, {"a.csv": table}).classes) == ["cap", "hex", "m4", "m5"]


@pytest.mark.parametrize(
    ("tables", "expected"),
    [
        ({"a.csv": "file,label,checked\n1.png,0,1\n2.png,1,1"}, ["0", "1"]),
        ({"a.csv": "id,label\n1,2\n2,1"}, ["2", "1"]),
        ({"a.csv": "file,class\n1.png,None\n2.png,#REF!"}, ["None"]),
        ({"_classes.csv": "filename, Set, X-1\n1.png, 1, 0\n2.png, 0, 1"}, ["Set", "X-1"]),
        ({"a.json": '[{"image": "1.png", "label": [{"taxonomy": [["nut", "M4"]]}]}]'}, ["M4"]),
        (
            {
                "a.xml": '<annotations><image name="1" subset="default">'
                '<tag label="x"/></image></annotations>'
            },
            ["x"],
        ),
    ],
)
def test_odd_classes_and_names(tables, expected):
    assert read_labels(["images/1.png", "images/2.png"], tables).classes == expected


@pytest.mark.parametrize(
    ("other", "tables"),
    [
        ("mon/2.png", {"a.csv": "file,class\nmon/1.png,x\nfri/2.png,y"}),
        ("tue/2.png", {"mon/a.csv": "file,class\n1.png,x\n2.png,y"}),
        ("mon/p_11_1.png", {"a.csv": "file,class\n1.png,x\np_1_11.png,y"}),
    ],
)
def test_a_missing_photos_row_labels_no_other_photo(other, tables):
    (table,) = tables
    labels = read_labels(["mon/1.png", other], tables, labels=str(Path("data", table).absolute()))
    assert labels.by_file == {"mon/1.png": "x"}
    assert "but missing (1)" in labels.warnings


def test_every_folder_may_have_a_table_of_its_own():
    photos = [f"day{day}/1.png" for day in range(60)]
    tables = {f"day{day}/a.csv": "file,class\n1.png,x" for day in range(60)}
    assert len(read_labels(photos, tables).by_file) == 60


def test_a_no_break_space_in_a_files_name_is_a_space():
    labels = read_labels(["images/a b.png"], {"a.csv": "file,class\na\xa0b.png,x"})
    assert labels.by_file == {"images/a b.png": "x"}


@pytest.mark.parametrize("name", ["train/_classes.csv", "train.csv", "train_labels.csv"])
@pytest.mark.parametrize("content", ["", "filename, bolt M4, Öse, 007\n"])
def test_an_empty_table_of_one_split_does_not_leave_the_other_to_learn_from(name, content):
    exports.roboflow(write_scenes(is_split=True), Path("data"))
    Path("data/train/_classes.csv").unlink()
    Path("data", name).write_text(content, encoding="utf-8")
    with pytest.raises(recil.InputError, match=f"{name} has no rows"):
        decoded_catalog()


def test_an_update_stops_at_a_table_whose_classes_are_all_blank():
    shots = write_scenes(is_split=True)
    exports.plain_csv(shots, Path("data"))
    small_run("data", [3], method="simplecil", out=RUN)
    exports.plain_csv(relabelled(shots), Path("data"))
    with pytest.raises(recil.InputError, match="gives no photo of the data one class"):
        update()
