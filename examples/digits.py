"""The examples' data and network. As a script, it writes the data as a folder of photos."""

from pathlib import Path

import numpy as np
import torch
from PIL import Image
from sklearn.datasets import load_digits
from torch import nn

TASKS = [[0, 1], [2, 3], [4, 5], [6, 7], [8, 9]]


def split(name):
    """Return the images and the labels of "train" or "val". Every fifth image is for validation."""
    digits = load_digits()
    is_val = np.arange(len(digits.target)) % 5 == 0
    chosen = is_val if name == "val" else ~is_val
    images = torch.tensor(digits.images[chosen] / 16, dtype=torch.float32).unsqueeze(1)
    return images, torch.tensor(digits.target[chosen])


def of_classes(images, labels, classes):
    chosen = torch.isin(labels, torch.tensor(classes))
    return images[chosen], labels[chosen]


def new_network():
    return nn.Sequential(
        nn.Conv2d(1, 32, 3, padding=1),
        nn.ReLU(),
        nn.Conv2d(32, 64, 3, padding=1),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Linear(64 * 4 * 4, 10),
    )


def train(network, images, labels, epochs=40):
    optimiser = torch.optim.SGD(network.parameters(), lr=0.02, momentum=0.9)
    for _ in range(epochs):
        for batch in torch.randperm(len(labels)).split(32):
            loss = nn.functional.cross_entropy(network(images[batch]), labels[batch])
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()


@torch.no_grad()
def accuracy(network, classes):
    """Return the accuracy in percent on the validation images of some classes."""
    images, labels = of_classes(*split("val"), classes)
    return 100 * (network(images).argmax(1) == labels).float().mean().item()


if __name__ == "__main__":
    for name in ("train", "val"):
        for number, (image, label) in enumerate(zip(*split(name), strict=True)):
            path = Path(f"digits/{name}/{label}/{number}.png")
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray((255 * image[0]).byte().numpy()).save(path)
