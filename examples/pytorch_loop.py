"""A loop of your own, which replays 20 images of each old class."""

import digits
import torch

import recil

torch.manual_seed(1)
network = digits.new_network()
all_images, all_labels = digits.split("train")
memory_images = all_images[:0]
memory_labels = all_labels[:0]

with recil.track("my-replay", out="runs/my-replay", data="digits", seed=1) as run:
    for number, classes in enumerate(digits.TASKS):
        images, labels = digits.of_classes(all_images, all_labels, classes)

        with run.task(classes):
            digits.train(
                network, torch.cat([images, memory_images]), torch.cat([labels, memory_labels])
            )
            kept = torch.randperm(len(labels))[: 20 * len(classes)]
            memory_images = torch.cat([memory_images, images[kept]])
            memory_labels = torch.cat([memory_labels, labels[kept]])

        run.log(
            accuracy=digits.accuracy(network, range(classes[-1] + 1)),
            accuracy_by_task=[
                digits.accuracy(network, task) for task in digits.TASKS[: number + 1]
            ],
            model=network,
            example=images,
        )
