"""The frozen methods on ViT-B/16's features of CIFAR-100, for comparison with published figures.

    python -m benchmarks.published_table cifar100-100 FEATURES [--test-photos 100]

The backbone sees each photo once. Its features are kept in the folder FEATURES, so a stopped pass
goes on where it was. The methods then run in recil's own loop, on a backbone that looks them up.
"""

import argparse
from pathlib import Path

import numpy as np
import torch

from recil.data.class_order import order_classes
from recil.data.decoding import Framing, decode
from recil.data.image_set import ImageSet
from recil.learning import Backbone, Features, Task
from recil.learning.exemplars import Budget
from recil.logs import Progress
from recil.models.backbone import Depths
from recil.models.build import build_backbone
from recil.models.normalise import Normalise
from recil.training.engine import TrainingSetup, has_bf16
from recil.training.execute import run_plan
from recil.training.frozen_cache import FrozenCache
from recil.training.loader import ImageLoader
from recil.training.method_lookup import find_method

BACKBONE = "timm:vit_base_patch16_224.augreg_in21k"
SIZE_PX = 224
CPU = torch.device("cpu")
METHODS = [
    ("simplecil", {}),
    ("fecam", {}),
    ("fecam", {"shrinkage": 100}),
    ("layer-lda", {}),
    ("ranpac", {}),
]
PHOTOS_PER_FILE = 10
LAST_CLASS_TOKEN = -2  # among a transformer's depths; it is also the pooled feature


@torch.no_grad()
def depths_of(backbone, photos):
    """Return the features of the photos, as photos × depths × width."""
    squares = []
    for photo in photos:
        with photo.open("rb") as file:
            squares.append(np.asarray(decode(file, Framing(SIZE_PX)).square))
    images = Normalise(backbone.mean, backbone.std)(torch.from_numpy(np.stack(squares)))
    with torch.autocast("cpu", torch.bfloat16, enabled=has_bf16(CPU)):
        return torch.stack(backbone.depths(images).parts, 1).float()


def features_of(folder, classes, most_photos, backbone, cache):
    """Return the features of each class's first photos in `folder`, and their labels."""
    photos_by_class = [sorted((folder / name).iterdir())[:most_photos] for name in classes]
    parts_by_class = [[] for _ in classes]
    for start in range(0, max(map(len, photos_by_class)), PHOTOS_PER_FILE):
        for name, photos, parts in zip(classes, photos_by_class, parts_by_class, strict=True):
            file = cache / f"{folder.name}-{name}-{start}.npy"
            if not file.exists():
                np.save(file, depths_of(backbone, photos[start : start + PHOTOS_PER_FILE]).numpy())
            parts.append(np.load(file))

    by_class = [np.concatenate(parts) for parts in parts_by_class]
    labels = np.arange(len(classes)).repeat([len(features) for features in by_class])
    return torch.from_numpy(np.concatenate(by_class)), labels


class StoredBackbone(Backbone):
    """Its image is one pixel, whose colour is the number of a row of `features`."""

    size_px = 1

    def __init__(self, features):
        super().__init__()
        self.width = features.shape[2]
        self.look_up = lambda rows: features[rows]  # a function, so that copies share them

    def depths(self, images):
        rows = images.flatten(1).round().long() @ torch.tensor([1 << 16, 1 << 8, 1])
        return Depths(list(self.look_up(rows).unbind(1)), maps=[])

    def forward(self, images):
        return Features(self.depths(images).parts[LAST_CLASS_TOKEN], maps=[])


def loader_of(rows, labels):
    colours = np.stack([rows >> 16, rows >> 8, rows], 1).astype(np.uint8)
    images = ImageSet(colours[:, None, None], np.arange(len(rows)), labels, np.full(len(rows), ""))
    return ImageLoader(images, Normalise((0, 0, 0), (1 / 255,) * 3), CPU)


def last_accuracy(name, changes, backbone, train, test):
    """Return the accuracy on all classes. A closed form ends alike however tasks divide them."""
    torch.manual_seed(1)
    method_type = find_method(name)
    method = method_type(method_type.Settings.with_changes(changes), backbone, Budget())
    training = TrainingSetup(batch_size=16, lr=0.1, epoch_scale=1, augment="none")
    task = Task(0, tuple(np.bincount(train.image_set.labels).tolist()))
    run_plan(method, task, training, train, FrozenCache(training, train), Progress(name, 1))

    ids = test.ids_of(range(task.classes))
    (logits,) = test.apply(lambda images: [method.eval().network(images).logits], ids)
    return 100 * (logits.argmax(1) == test.labels(ids)).float().mean().item()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="a folder with train/ and val/")
    parser.add_argument("features", type=Path)
    parser.add_argument("--test-photos", type=int, default=100, help="of each class, in tens")
    options = parser.parse_args()
    options.features.mkdir(exist_ok=True)

    names = [folder.name for folder in (options.photos / "train").iterdir()]
    classes = order_classes(names, "shuffled", seed=1993)
    vit = build_backbone(BACKBONE, pretrained=True, size_px=SIZE_PX).eval()
    train_features, train_labels = features_of(
        options.photos / "train", classes, None, vit, options.features
    )
    test_features, test_labels = features_of(
        options.photos / "val", classes, options.test_photos, vit, options.features
    )

    backbone = StoredBackbone(torch.cat([train_features, test_features]))
    train = loader_of(np.arange(len(train_labels)), train_labels)
    test = loader_of(len(train_labels) + np.arange(len(test_labels)), test_labels)
    print(f"{len(train_labels):,} training and {len(test_labels):,} test photos")
    for name, changes in METHODS:
        accuracy = last_accuracy(name, changes, backbone, train, test)
        print(f"| `{name}` {changes or ''} | {accuracy:.1f} |", flush=True)


if __name__ == "__main__":
    main()
