"""Avalanche's Replay on the protocol's task. It runs in an environment of its own.

Prints the number of images trained on and the seconds that took, as JSON.
"""

import json
import sys
import time

import torch
from avalanche.benchmarks import nc_benchmark
from avalanche.training import Naive
from avalanche.training.plugins import EvaluationPlugin, ReplayPlugin
from torchvision import datasets, models, transforms


def read_photos(folder, size_px):
    transform = transforms.Compose(
        [
            transforms.Resize((size_px, size_px)),
            transforms.RandomHorizontalFlip(),
            transforms.ToTensor(),
            transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
        ]
    )
    return datasets.ImageFolder(folder, transform)


def main(folder, workers, size_px, batch_size, epochs, lr):
    photos = read_photos(folder, size_px)
    class_count = len(photos.classes)
    scenario = nc_benchmark(
        photos,
        photos,
        2,
        task_labels=False,
        shuffle=False,
        per_exp_classes={0: class_count - 1, 1: 1},
    )
    old_task, new_task = scenario.train_stream

    model = models.resnet18(num_classes=class_count)
    batch_sizes = []
    model.register_forward_pre_hook(lambda _, inputs: batch_sizes.append(len(inputs[0])))
    strategy = Naive(
        model=model,
        optimizer=torch.optim.SGD(model.parameters(), lr, momentum=0.9, weight_decay=2e-4),
        criterion=torch.nn.CrossEntropyLoss(),
        train_mb_size=batch_size,
        device="cuda" if torch.cuda.is_available() else "cpu",
        # Avalanche's `Replay` strategy is this plugin, but would double the batch.
        plugins=[ReplayPlugin(len(old_task.dataset), batch_size // 2, batch_size // 2)],
        evaluator=EvaluationPlugin(loggers=[]),
    )
    strategy.train(old_task)  # one epoch, which fills the replay memory

    batch_sizes.clear()
    strategy.train_epochs = epochs
    started_s = time.perf_counter()
    strategy.train(new_task, num_workers=workers, persistent_workers=workers > 0)
    duration_s = time.perf_counter() - started_s
    print(json.dumps({"images": sum(batch_sizes), "seconds": duration_s}))


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
