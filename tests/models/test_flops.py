import pytest
import torch
import torch.nn.functional as F
from torch import nn

from recil.experiments.flop_count import count_task_flops, total_flops
from recil.learning.task import Task
from recil.models.backbone import Backbone, Features
from recil.models.flops import inference_flops, spent_flops
from recil.training.engine import Engine, TrainingSetup
from recil.training.execute import run_plan
from recil.training.frozen_cache import FrozenCache
from tests.support.learning import FAST, CountingProgress, new_method, noise_loader


class TwoConvolutions(Backbone):
    width = 5

    def __init__(self):
        super().__init__()
        self.first = nn.Conv2d(3, 4, 3)
        self.second = nn.Conv2d(4, 5, 3)

    def forward(self, images):
        feature_map = self.second(self.first(images))
        return Features(feature_map.mean((2, 3)), [feature_map])


# Cached, the teacher sees two views of one padded batch. That serves fine-tuning too.
@pytest.mark.parametrize(("engine", "teacher_passes"), [(Engine(), 8 * 11 + 6), (FAST, 2 * 16)])
def test_podnets_training_flops_by_hand(engine, teacher_passes):
    # Multiply-accumulates for an image of 8 px, whose maps have sides of 6 and 4.
    first = 6 * 6 * 4 * 27
    second = 4 * 4 * 5 * 36
    forward = first + second
    step = 2 * first + 3 * second  # the image itself needs no gradient
    head_per_class = 3 * 10 * 5  # ten proxies, forward and two gradients

    method = new_method("podnet", backbone=TwoConvolutions)
    # This scale gives 8 epochs of training, and 1 of fine-tuning.
    training = TrainingSetup(batch_size=4, lr=0.01, epoch_scale=0.05, augment="flip", engine=engine)
    loader = noise_loader((6, 6, 7), size_px=8)
    cache = FrozenCache(training, loader)
    cache.fill_size = 16
    counted = []
    for task in (Task(0, (6, 6)), Task(2, (6, 6, 7))):
        costs = count_task_flops(method, task, loader)
        work = run_plan(method, task, training, loader, cache, CountingProgress())
        counted.append(total_flops(costs, work))

    herding_per_image = forward + 2 * 5  # and two picks
    task_0 = 8 * 12 * (step + 2 * head_per_class) + 12 * herding_per_image
    student = (8 * (7 + 4) + 1 * 6) * (step + 3 * head_per_class)
    task_1 = student + teacher_passes * forward + 2 * 7 * herding_per_image
    assert counted == [2 * task_0, 2 * task_1]


def test_a_depthwise_convolution_backward():
    convolution = nn.Conv2d(8, 8, 3, groups=8)
    images = torch.ones(1, 8, 6, 6, requires_grad=True)
    forward_flops = 2 * (4 * 4 * 8 * 9)
    assert spent_flops(lambda: convolution(images).sum().backward()) == 3 * forward_flops


class Attention(nn.Module):
    def forward(self, tokens):
        return F.scaled_dot_product_attention(tokens, tokens, tokens)


def test_attention_is_counted():
    tokens = torch.ones(1, 2, 10, 8)  # two heads, ten tokens
    expected = 2 * (2 * 10 * 10 * 8) * 2  # scores, then values
    assert inference_flops(Attention(), tokens) == expected
    assert spent_flops(lambda: Attention()(tokens)) == expected
