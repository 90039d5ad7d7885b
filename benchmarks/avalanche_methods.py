"""One of Avalanche's methods on the protocol of `avalanche_parity.py`, under `recil.track`.

    python benchmarks/avalanche_methods.py PHOTOS METHOD SEED OUT

It runs in Avalanche's environment, with recil's src/ on the PYTHONPATH.
"""

import sys
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from avalanche.benchmarks import nc_benchmark
from avalanche.training import DER, Naive
from avalanche.training.plugins import BiCPlugin, EvaluationPlugin, EWCPlugin, LwFPlugin, bic
from PIL import Image
from torch.utils.data import TensorDataset

from recil.integrations.avalanche import RecilPlugin
from recil.models.backbone import IMAGENET_MEAN, IMAGENET_STD
from recil.models.heads import linear_head
from recil.models.normalise import Normalise
from recil.models.resnet import tiny

CLASSES = 15
TASKS = 3
EPOCHS = 15
LR = 0.02
EXEMPLARS = 300
EWC_WEIGHT = 100
MASKED = -1e4


class Network(torch.nn.Module):
    """recil's `tiny`. Its head has all classes, and masks those that are still to come."""

    def __init__(self, masks_in_training):
        super().__init__()
        self.backbone = tiny()
        self.head = linear_head(self.backbone.width, CLASSES)
        self.masks_in_training = masks_in_training
        self.new_labels = range(0)
        self.is_scored = False

    def forward(self, images):
        logits = self.head(self.backbone(images).pooled)
        if not (self.masks_in_training or self.is_scored):
            return logits
        return logits.masked_fill(torch.arange(CLASSES) >= self.new_labels.stop, MASKED)

    def loss_on_new_classes(self, logits, labels):
        if self.training:  # the Fisher information is taken in eval mode, on all classes
            logits = logits.masked_fill(torch.arange(CLASSES) < self.new_labels.start, MASKED)
        return F.cross_entropy(logits, labels)


def dataset(folder):
    pixels = []
    labels = []
    for label, class_folder in enumerate(sorted(folder.iterdir())[:CLASSES]):
        for file in sorted(class_folder.iterdir()):
            pixels.append(np.asarray(Image.open(file).convert("RGB")))
            labels.append(label)
    images = Normalise(IMAGENET_MEAN, IMAGENET_STD)(torch.from_numpy(np.stack(pixels)))
    examples = TensorDataset(images, torch.tensor(labels))
    examples.targets = labels
    return examples


class MendedBiC(BiCPlugin):
    """Avalanche 0.6.0 takes the teacher's softmax over the batch, and not over the classes."""

    def cross_entropy(self, new_outputs, old_outputs):
        return F.cross_entropy(new_outputs / 2, F.softmax(old_outputs / 2, dim=1))


def plugins_for(method):
    if method == "lwf":
        return [LwFPlugin(alpha=3, temperature=2)]
    if method == "ewc":
        return [EWCPlugin(EWC_WEIGHT, mode="online", decay_factor=1)]
    if method.startswith("bic"):
        # It passes `verbose`, which torch has removed.
        bic.MultiStepLR = lambda *arguments, verbose, **options: (
            torch.optim.lr_scheduler.MultiStepLR(*arguments, **options)
        )
        plugin_type = MendedBiC if method == "bic-mended" else BiCPlugin
        return [plugin_type(EXEMPLARS, stage_2_epochs=200, lr=0.01)]
    return []


def main(photos, method, seed, out):
    torch.manual_seed(seed)
    np.random.seed(seed)
    train = dataset(photos / "train")
    benchmark = nc_benchmark(train, dataset(photos / "val"), TASKS, False, shuffle=False)

    # Avalanche's DER needs a head that does not grow.
    network = Network(masks_in_training=method != "derpp")
    has_exemplars = method not in ("finetune", "lwf", "ewc")
    plugins = plugins_for(method)
    recorder = RecilPlugin(f"avalanche-{method}", out=out, seed=seed, meter="none")
    options = {
        "model": network,
        "optimizer": torch.optim.SGD(network.parameters(), lr=LR, momentum=0.9),
        "criterion": F.cross_entropy if has_exemplars else network.loss_on_new_classes,
        "train_mb_size": 32,
        "eval_mb_size": 256,
        "train_epochs": EPOCHS,
        "evaluator": EvaluationPlugin(loggers=[]),
        "plugins": [*plugins, recorder],
    }
    strategy = DER(mem_size=EXEMPLARS, **options) if method == "derpp" else Naive(**options)

    for number, experience in enumerate(benchmark.train_stream):
        labels = experience.classes_in_this_experience
        network.new_labels = range(min(labels), max(labels) + 1)
        network.is_scored = False
        strategy.optimizer.state.clear()  # recil's momentum starts anew in each task
        if method == "ewc":  # Avalanche sums the tasks' estimates, and has no factor of a half
            plugins[0].ewc_lambda = EWC_WEIGHT / 2 / max(1, number)
        strategy.train(experience)
        network.is_scored = True
        strategy.eval(benchmark.test_stream[: number + 1])


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], int(sys.argv[3]), sys.argv[4])
