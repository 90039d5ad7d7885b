"""Joint training that logs as PyCIL does. It stands for a program that you do not change."""

import logging
import sys

import digits
import numpy as np
import torch

logging.basicConfig(
    level=logging.INFO, format="%(asctime)s [%(filename)s] => %(message)s", stream=sys.stdout
)
torch.manual_seed(1)
curve = []

for number, classes in enumerate(digits.TASKS):
    known = range(classes[0])
    total = range(classes[-1] + 1)
    logging.info(f"Learning on {len(known)}-{len(total)}")
    network = digits.new_network()
    digits.train(network, *digits.of_classes(*digits.split("train"), total))

    groups = {"total": total}
    groups |= {f"{task[0]:02}-{task[-1]:02}": task for task in digits.TASKS[: number + 1]}
    groups |= {"old": known, "new": classes}
    accuracies = {
        name: np.around(digits.accuracy(network, group), 2) if group else 0
        for name, group in groups.items()
    }
    curve.append(accuracies["total"])
    logging.info(f"CNN: {accuracies}")
    logging.info(f"CNN top1 curve: {curve}")
