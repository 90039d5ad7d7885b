"""Each benchmark's loader, on a few images in the layout of its real archive."""

import hashlib
import io
import pickle
import shutil
import threading
from dataclasses import replace
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision.datasets import CIFAR100

from recil.config.resolve import resolve_settings
from recil.config.schedules import Increments
from recil.data import benchmarks
from recil.data.decoding import Framing
from recil.data.inputs import list_photos
from recil.errors import InputError
from recil.training.augment import augmented
from tests.support.learning import loader_of
from tests.support.runs import series, small_run

CIFAR_NAMES = [f"class{label:02}" for label in range(100)]


def write_image(path):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(list(str(path).encode()))
    content = io.BytesIO()
    Image.fromarray(rng.integers(0, 256, (16, 16, 3), np.uint8)).save(content, "png")
    path.write_bytes(content.getvalue())


def md5_of(path):
    return hashlib.md5(Path(path).read_bytes()).hexdigest()


def write_cifar100(folder, monkeypatch):
    """An image is a row of 1,024 red, 1,024 green and 1,024 blue values."""
    folder.mkdir(parents=True)
    for name, per_class in {"train": 2, "test": 1}.items():
        labels = list(range(100)) * per_class
        colours = [[label, 100 * per_class, index // 100] for index, label in enumerate(labels)]
        rows = np.array(colours, np.uint8).repeat(1024, axis=1)
        (folder / name).write_bytes(pickle.dumps({"data": rows, "fine_labels": labels}))
        monkeypatch.setattr(CIFAR100, f"{name}_list", [[name, md5_of(folder / name)]])
    (folder / "meta").write_bytes(pickle.dumps({"fine_label_names": CIFAR_NAMES}))
    monkeypatch.setitem(CIFAR100.meta, "md5", md5_of(folder / "meta"))


def write_cub200(folder, _):
    files = [
        f"{name}/{name[4:]}_{index}.jpg" for name in ("001.Auk", "002.Tern") for index in "123"
    ]
    for file in files:
        write_image(folder / "images" / file)
    lines = [f"{number} {file}\n" for number, file in enumerate(files, start=1)]
    (folder / "images.txt").write_text("".join(lines))
    (folder / "train_test_split.txt").write_text("1 0\n2 1\n3 1\n4 1\n5 0\n6 1\n")


def write_imagenet_r(folder, _):
    for name in ("n01443537", "n01484850"):
        for index in range(5):
            write_image(folder / name / f"cartoon_{index}.jpg")
    (folder / "README.txt").write_text("n01443537 goldfish\n")


def write_core50(folder, _):
    for session in range(1, 12):
        for part in (1, 2):
            write_image(folder / f"s{session}/o{part}/C_{session:02}_{part:02}_000.png")


def catalog_of(name, **options):
    _, catalog = list_photos(resolve_settings("custom", {"data": name, **options}))
    return catalog


@pytest.fixture
def served():
    """Yield the address of the folder `served`."""
    handler = partial(SimpleHTTPRequestHandler, directory=Path("served").absolute())
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def serve_archive(name, write, archive_format, address, monkeypatch):
    benchmark = benchmarks.SOURCES[name]
    write(Path("packed", benchmark.folder), monkeypatch)
    archive = Path(shutil.make_archive("served/archive", archive_format, "packed"))
    local = replace(benchmark, url=f"{address}/{archive.name}", md5=md5_of(archive))
    monkeypatch.setitem(benchmarks.SOURCES, name, local)
    return archive


@pytest.mark.parametrize(
    ("name", "write", "archive_format", "train_photos", "val_photos"),
    [
        ("cifar100", write_cifar100, "gztar", 200, 100),
        ("cub200", write_cub200, "gztar", 4, 2),
        ("imagenet-r", write_imagenet_r, "tar", 8, 2),
        ("core50", write_core50, "zip", 16, 6),
    ],
)
def test_it_is_downloaded_once_or_read_from_the_users_folder(
    name, write, archive_format, train_photos, val_photos, served, monkeypatch
):
    archive = serve_archive(name, write, archive_format, served, monkeypatch)
    catalog = catalog_of(name)
    assert len(catalog.train) == train_photos
    assert len(catalog.val) == val_photos
    assert len(catalog.warnings) == (name == "core50")  # its tasks' sessions are not validated

    archive.unlink()
    assert catalog_of(name).photos == catalog.photos
    shutil.rmtree("home")
    Path("packed", benchmarks.SOURCES[name].folder).rename("renamed")
    assert catalog_of(name, data_root="renamed").photos == catalog.photos


def test_a_damaged_download_leaves_nothing_behind(served, monkeypatch):
    archive = serve_archive("cub200", write_cub200, "gztar", served, monkeypatch)
    archive.write_bytes(archive.read_bytes()[:-9])
    with pytest.raises(InputError, match=r"Cannot download(.|\n)*--data-root"):
        catalog_of("cub200")
    assert [path for path in Path("home/downloads").iterdir() if path.is_dir()] == []


def test_cifar100_has_icarls_class_order_and_its_own_pixels(monkeypatch):
    write_cifar100(Path("root/cifar-100-python"), monkeypatch)
    catalog = catalog_of("cifar100", data_root="root", increments="b50inc10")
    assert catalog.classes[:5] == ["class68", "class56", "class78", "class08", "class23"]
    assert catalog.increments == [50, 10, 10, 10, 10, 10]
    square = catalog.source.load(catalog.val[0].file, Framing(32)).square
    assert square.getpixel((5, 9)) == (68, 100, 0)

    options = {"data_root": "root", "augment": "cifar", "method": "replay", "epoch_scale": 0.001}
    run = small_run("cifar100", [2, 2], **options)
    assert series(run, "photos/top1") == [2, 4]


def test_a_cifar_file_with_another_checksum_is_not_unpickled(monkeypatch):
    write_cifar100(Path("root"), monkeypatch)
    Path("root/train").write_bytes(pickle.dumps("something else"))
    with pytest.raises(InputError, match="not the published ones"):
        catalog_of("cifar100", data_root="root")


def test_cub200_has_its_authors_split():
    write_cub200(Path("root"), None)
    files = [photo.file for photo in catalog_of("cub200", data_root="root").val]
    assert sorted(files) == ["val/001.Auk/Auk_1.jpg", "val/002.Tern/Tern_2.jpg"]


def test_core50_learns_eight_sessions_and_is_scored_on_the_other_three():
    write_core50(Path("root"), None)
    catalog = catalog_of("core50", data_root="root")
    assert catalog.contexts == ["s1", "s2", "s4", "s5", "s6", "s8", "s9", "s11"]
    assert {photo.context for photo in catalog.val} == {"s3", "s7", "s10"}
    assert catalog_of("core50", data_root="root", increments="1,1").contexts == []

    run = small_run("core50", None, data_root="root", method="simplecil")
    assert series(run, "photos/top1") == [6] * 8


def test_imagenet100_takes_a_hundred_classes_of_the_users_imagenet():
    with pytest.raises(InputError, match="Give --data-root"):
        catalog_of("imagenet100")
    for label in range(103):
        for split in ("train", "val"):
            write_image(f"root/{split}/n{label:08}/{split}_{label}.JPEG")
    catalog = catalog_of("imagenet100", data_root="root", increments="b0inc10")
    assert catalog.increments == [10] * 10
    assert len(catalog.photos) == 200


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, {"backbone": "resnet32", "image_size": 32, "batch_size": 128, "augment": "cifar"}),
        ({"backbone": "timm:vit"}, {"image_size": 224, "batch_size": 16, "augment": "crop"}),
        ({}, {"memory_total": 2000, "memory_per_class": None, "class_order": "shuffled"}),
        ({"memory_mb": 8}, {"memory_total": None, "memory_per_class": None}),
        ({"profile": "practical"}, {"backbone": "resnet18", "class_order": "shuffled"}),
    ],
)
def test_cifar100_has_the_fields_defaults(options, expected):
    settings = resolve_settings("custom", {"data": "CIFAR100", **options})
    assert settings.model_dump(include=set(expected)) == expected


@pytest.mark.parametrize(("text", "same"), [("b0inc10", "10..."), ("B50 Inc5", "50,5...")])
def test_the_fields_names_for_increments(text, same):
    assert Increments.parse(text) == Increments.parse(same)


def test_cifars_augmentation_moves_by_up_to_four_pixels_onto_black_and_changes_the_brightness():
    torch.manual_seed(0)
    loader = loader_of(np.full((300, 32, 32, 3), 100, np.uint8), np.zeros(300, np.int64))
    images, _ = augmented(torch.arange(300), loader, "cifar")
    levels = (255 * (0.229 * images[:, 0] + 0.485)).round()

    black_rows = (levels.amax(2) == 0).sum(1)
    assert set(black_rows.tolist()) == {0, 1, 2, 3, 4}
    brightness = levels.amax((1, 2))
    assert 75 <= brightness.min() <= 77
    assert 122 <= brightness.max() <= 125
