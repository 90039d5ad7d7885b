"""Checks the plug-in against the real Avalanche. `test_examples.py` runs it where that is."""

import copy
import time

import torch
from avalanche.benchmarks import nc_benchmark, split_online_stream
from avalanche.core import SupervisedPlugin
from avalanche.evaluation.metrics import accuracy_metrics
from avalanche.models import MTSimpleMLP
from avalanche.training import Naive
from avalanche.training.plugins import EvaluationPlugin
from torch import nn
from torch.utils.data import TensorDataset

from recil.integrations.avalanche import RecilPlugin

WAIT_S = 0.5


class SlowAfterTraining(SupervisedPlugin):
    def after_training_exp(self, strategy, **_):
        time.sleep(WAIT_S)


class SlowEvaluation(SupervisedPlugin):
    def after_eval(self, strategy, **_):
        time.sleep(4 * WAIT_S)


def benchmark(task_labels=False):
    generator = torch.Generator().manual_seed(0)
    labels = torch.arange(4).repeat(20)
    data = TensorDataset(torch.randn(80, 4, generator=generator) + 2 * torch.eye(4)[labels], labels)
    data.targets = labels.tolist()
    return nc_benchmark(
        data,
        data,
        2,
        task_labels=task_labels,
        shuffle=False,
        class_ids_from_zero_in_each_exp=task_labels,
    )


def new_strategy(plugins, model=None, **options):
    torch.manual_seed(0)
    model = model or nn.Sequential(nn.Dropout(0.1), nn.Linear(4, 4))
    return Naive(
        model=model,
        optimizer=torch.optim.SGD(model.parameters(), lr=0.1),
        train_mb_size=8,
        eval_mb_size=16,
        plugins=plugins,
        evaluator=EvaluationPlugin(accuracy_metrics(experience=True, stream=True), loggers=[]),
        **options,
    )


def finished_tasks(plugin):
    plugin.close()
    return plugin.tracker.results.tasks


def check_the_accuracies_are_avalanches_and_the_training_is_unchanged():
    tasks = benchmark()
    plugin = RecilPlugin("naive", meter="none")
    weights = []
    for plugins in ([plugin], []):
        strategy = new_strategy(plugins)
        for experience in tasks.train_stream:
            strategy.train(experience)
            reported = strategy.eval(tasks.test_stream)
        weights.append(strategy.model.state_dict())

    first, last = finished_tasks(plugin)
    torch.testing.assert_close(*weights, rtol=0, atol=0)
    overall = reported["Top1_Acc_Stream/eval_phase/test_stream/Task000"]
    on_first = reported["Top1_Acc_Exp/eval_phase/test_stream/Task000/Exp000"]
    assert abs(last.metrics["accuracy/top1"] - 100 * overall) < 1e-6
    assert abs(last.accuracy_by_task[0] - 100 * on_first) < 1e-6
    assert first.metrics["photos/top1"] == 40  # without the classes that were still to come
    assert last.classes == ["2", "3"]
    assert last.metrics["flops/inference"] == 2 * 4 * 4


def check_the_window_has_later_plug_ins_but_no_evaluation():
    tasks = benchmark()
    plugin = RecilPlugin("naive", meter="none")
    plugins = [plugin, SlowAfterTraining(), SlowEvaluation()]
    strategy = new_strategy(plugins, eval_every=0)
    strategy.train(tasks.train_stream, eval_streams=[tasks.test_stream])

    recorded = finished_tasks(plugin)
    assert len(recorded) == 2
    for task in recorded:
        assert WAIT_S <= task.window_s < 4 * WAIT_S, task.window_s
        assert "accuracy/top1" in task.metrics


def check_an_online_stream_has_the_tasks_that_it_was_cut_from():
    tasks = benchmark()
    plugin = RecilPlugin("naive", meter="none")
    strategy = new_strategy([plugin])
    for experience in tasks.train_stream:
        strategy.train(split_online_stream([experience], 8, access_task_boundaries=True))
        strategy.eval(tasks.test_stream)
    assert [task.classes for task in finished_tasks(plugin)] == [["0", "1"], ["2", "3"]]


def check_tasks_with_their_own_heads_are_scored_apart():
    tasks = benchmark(task_labels=True)
    plugin = RecilPlugin("naive", meter="none")
    strategy = new_strategy([plugin], MTSimpleMLP(input_size=4, hidden_size=8))
    for experience in tasks.train_stream:
        strategy.train(experience)
        reported = strategy.eval(tasks.test_stream[: experience.current_experience + 1])

    _, last = finished_tasks(plugin)
    on_last = reported["Top1_Acc_Exp/eval_phase/test_stream/Task001/Exp001"]
    assert last.metrics["data/classes"] == 4
    assert abs(last.accuracy_by_task[1] - 100 * on_last) < 1e-6


def check_a_strategy_can_be_copied():
    plugin = RecilPlugin("naive", meter="none")
    copy.deepcopy(new_strategy([plugin])).train(benchmark().train_stream[0])
    assert finished_tasks(plugin) == []


if __name__ == "__main__":
    for name, check in list(globals().items()):
        if name.startswith("check_"):
            check()
            print(name)
