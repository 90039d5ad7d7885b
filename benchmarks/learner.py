"""A method that is about to learn the protocol's task, built without training its past."""

import numpy as np
import torch

from benchmarks.protocol import BATCH_SIZE, EPOCHS, IMAGE_COUNTS, LR, OLD_CLASSES, SIZE_PX
from recil.config.presets import BUILT_IN_METHODS
from recil.config.resolve import resolve_settings
from recil.data.decoding import Framing
from recil.data.image_set import ImageSet
from recil.data.pixel_store import PixelStore
from recil.data.source import FolderSource
from recil.learning import Phase, Task
from recil.learning.exemplars import Budget
from recil.logs import Progress
from recil.models.normalise import Normalise
from recil.models.resnet import resnet18
from recil.training.device import choose_device, finish_queued_work
from recil.training.engine import TrainingSetup, engine_for, has_bf16
from recil.training.execute import run_plan
from recil.training.frozen_cache import FrozenCache
from recil.training.loader import ImageLoader
from recil.training.method_lookup import find_method

DEVICE = choose_device("auto")
ENGINES = {
    "reference": {"engine": "reference", "precision": "fp32"},
    "fast fp32": {"engine": "fast", "precision": "fp32"},
}
if has_bf16(DEVICE):
    ENGINES["fast bf16"] = {"engine": "fast", "precision": "bf16"}
DEFAULT_FAST = list(ENGINES)[-1]


# The others need a transformer, or what an earlier task's steps leave. `priced_table` times them.
TIMED_METHODS = [
    name
    for name in BUILT_IN_METHODS
    if name not in ("ewc", "derpp", "slca", "l2p", "ease", "inflora")
]


def ingest(photos, store_folder):
    """Decode a folder of the protocol's photos into a pixel store, and return their image set."""
    source = FolderSource(photos)
    store = PixelStore(store_folder, Framing(SIZE_PX))
    files = sorted(file for file in source.files() if file.endswith(".jpg"))
    stored, _ = store.add(source, files, advance=lambda count: None)
    rows = np.array([stored[file].row for file in files])
    labels = np.array([int(file.partition("/")[0]) for file in files])
    return ImageSet(store.pixels(), rows, labels, contexts=np.full(len(files), ""))


class Learner:
    """The method `name` under one of `ENGINES`, as if it had learned `earlier_tasks` tasks."""

    def __init__(self, name, engine, earlier_tasks=1, **setting_changes):
        torch.manual_seed(0)
        method_class = find_method(name)
        method_settings = method_class.Settings.with_changes(setting_changes)
        self._method = method_class(method_settings, resnet18(), Budget(per_class=1))
        if method_class.always_joint:
            self._task = Task(0, IMAGE_COUNTS)
        else:
            self._task = Task(OLD_CLASSES, IMAGE_COUNTS)
            self._grow_to_old_classes(earlier_tasks)
        if method_class.keeps_exemplars:
            self._method.exemplars = list(torch.arange(OLD_CLASSES).split(1))

        phases = [entry for entry in self._method.plan(self._task) if isinstance(entry, Phase)]
        epoch_scale = EPOCHS / phases[0].schedule.epochs if phases else 1
        settings = resolve_settings("custom", ENGINES[engine])
        self._training = TrainingSetup(
            batch_size=BATCH_SIZE,
            lr=LR,
            epoch_scale=epoch_scale,
            augment="flip",
            engine=engine_for(settings, DEVICE),
        )

    def _grow_to_old_classes(self, task_count):
        """Grow the network by one large task, and then by one class a task."""
        first_task_classes = OLD_CLASSES - task_count + 1
        self._method.grow(Task(0, IMAGE_COUNTS[:first_task_classes]))
        for known_classes in range(first_task_classes, OLD_CLASSES):
            self._method.grow(Task(known_classes, IMAGE_COUNTS[: known_classes + 1]))

    def learn(self, image_set):
        """Do all the metered work of the task, from empty caches.

        Returns the number of images trained on or, for a method that does not train, processed.
        """
        backbone = self._method.network.backbone
        normalise = Normalise(backbone.mean, backbone.std, self._training.engine.memory_format)
        loader = ImageLoader(image_set, normalise, DEVICE)
        work_by_entry = run_plan(
            method=self._method,
            task=self._task,
            training=self._training,
            loader=loader,
            cache=FrozenCache(self._training, loader),
            progress=Progress("Learning", 1),
        )
        finish_queued_work(DEVICE)

        entries = zip(self._method.plan(self._task), work_by_entry, strict=True)
        trained_images = sum(work.images for entry, work in entries if isinstance(entry, Phase))
        return trained_images or sum(work.images for work in work_by_entry)
