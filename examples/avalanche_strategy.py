"""Avalanche's EWC, with one line for recil."""

import digits
import torch
from avalanche.benchmarks import nc_benchmark
from avalanche.training import EWC
from avalanche.training.plugins import EvaluationPlugin
from torch.utils.data import TensorDataset

from recil.integrations.avalanche import RecilPlugin


def dataset(name):
    images, labels = digits.split(name)
    examples = TensorDataset(images, labels)
    examples.targets = labels.tolist()
    return examples


torch.manual_seed(1)
benchmark = nc_benchmark(dataset("train"), dataset("val"), 5, task_labels=False, shuffle=False)
network = digits.new_network()
strategy = EWC(
    model=network,
    optimizer=torch.optim.SGD(network.parameters(), lr=0.02, momentum=0.9),
    criterion=torch.nn.CrossEntropyLoss(),
    ewc_lambda=10,
    train_mb_size=32,
    eval_mb_size=128,
    train_epochs=20,
    evaluator=EvaluationPlugin(loggers=[]),
    plugins=[RecilPlugin("avalanche-ewc", out="runs/avalanche-ewc", data="digits", seed=1)],
)

for experience in benchmark.train_stream:
    strategy.train(experience)
    strategy.eval(benchmark.test_stream)
