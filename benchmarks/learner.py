"""A method that is about to learn the protocol's task, built without training its past."""

from itertools import accumulate

import numpy as np
import torch

from benchmarks.protocol import BATCH_SIZE, EPOCHS, IMAGE_COUNTS, LR, OLD_CLASSES, SIZE_PX
from recil.config.resolve import resolve_settings
from recil.data.decoding import Framing
from recil.data.image_set import ImageSet
from recil.data.pixel_store import PixelStore
from recil.data.sources import FolderSource
from recil.learning import Phase, Task
from recil.learning.exemplars import Budget
from recil.logs import Progress
from recil.models.normalise import Normalise
from recil.models.resnet import resnet18
from recil.training.device import choose_device, finish_queued_work
from recil.training.engine import TrainingSetup, engine_for, has_bf16
from recil.training.execute import learn_task
from recil.training.frozen_cache import FrozenCache
from recil.training.loader import ImageLoader
from recil.training.method_lookup import find_method

DEVICE = choose_device("auto")
ENGINES = {
    "reference": {"engine": "reference", "precision": "fp32"},
    "fast fp32": {"engine": "fast", "precision": "fp32"},
} | ({"fast bf16": {"engine": "fast", "precision": "bf16"}} if has_bf16(DEVICE) else {})
DEFAULT_FAST = list(ENGINES)[-1]


def ingest(photos, store_folder):
    source, store = FolderSource(photos), PixelStore(store_folder, Framing(SIZE_PX))
    files = sorted(file for file in source.files() if file.endswith(".jpg"))
    stored, _ = store.add(source, files, lambda count: None)
    rows = np.array([stored[file].row for file in files])
    labels = np.array([int(file.partition("/")[0]) for file in files])
    return ImageSet(store.pixels(), rows, labels, np.full(len(files), ""))


class Learner:
    def __init__(self, name, engine, earlier_tasks=1, **changes):
        torch.manual_seed(0)
        kind = find_method(name)
        self._method = kind(kind.Settings.with_changes(changes), resnet18(), Budget(per_class=1))
        self._task = Task(0 if kind.always_joint else OLD_CLASSES, IMAGE_COUNTS)
        if not kind.always_joint:
            increments = [OLD_CLASSES - earlier_tasks + 1] + [1] * (earlier_tasks - 1)
            for classes, new in zip(accumulate(increments), increments, strict=True):
                self._method.grow(Task(classes - new, IMAGE_COUNTS[:classes]))
        if kind.keeps_exemplars:
            self._method.exemplars = list(torch.arange(OLD_CLASSES).split(1))

        phases = [one for one in self._method.plan(self._task) if isinstance(one, Phase)]
        epoch_scale = EPOCHS / phases[0].schedule.epochs if phases else 1
        settings = resolve_settings("custom", ENGINES[engine])
        self._training = TrainingSetup(
            BATCH_SIZE, LR, epoch_scale, "flip", engine_for(settings, DEVICE)
        )

    def learn(self, image_set):
        """All that a task's window holds, from empty caches. Returns the images trained on."""
        backbone = self._method.network.backbone
        normalise = Normalise(backbone.mean, backbone.std, self._training.engine.memory_format)
        loader = ImageLoader(image_set, normalise, DEVICE)
        cache = FrozenCache(self._training, loader)
        done = learn_task(
            self._method, self._task, self._training, loader, cache, Progress("Learning", 1)
        )
        finish_queued_work(DEVICE)
        entries = zip(self._method.plan(self._task), done, strict=True)
        trained = sum(work.images for entry, work in entries if isinstance(entry, Phase))
        return trained or sum(work.images for work in done)
