"""What the machine can do, with nothing of recil's in the way."""

import pytest
import torch
import torch.nn.functional as F
from torchvision.models import resnet18

from benchmarks.learner import DEVICE
from benchmarks.protocol import BATCH_SIZE, IMAGE_COUNTS, LR, SIZE_PX
from recil.training.device import finish_queued_work
from recil.training.engine import has_bf16

STEPS = 8
BARE_STEPS = ["bare step", "bare step with a teacher", "bare step, channels-last"]
if has_bf16(DEVICE):
    BARE_STEPS.append("bare step, channels-last, bf16")


def test_a_large_matrix_product(rate):
    side = 4096
    matrix = torch.randn(side, side, device=DEVICE)

    def multiply():
        matrix @ matrix
        finish_queued_work(DEVICE)
        return 2 * side**3 / 1e9

    rate("matrix product, fp32", multiply, unit="GFLOP", rounds=5, warmup_rounds=1)


@pytest.mark.parametrize("name", BARE_STEPS)
def test_a_bare_step(name, rate):
    is_tuned = "channels-last" in name
    layout = torch.channels_last if is_tuned else torch.contiguous_format
    student = resnet18(num_classes=len(IMAGE_COUNTS)).to(DEVICE, memory_format=layout)
    teacher = resnet18(num_classes=len(IMAGE_COUNTS)).to(DEVICE, memory_format=layout)
    teacher.eval()
    optimiser = torch.optim.SGD(
        student.parameters(), LR, momentum=0.9, weight_decay=5e-4, fused=True if is_tuned else None
    )
    images = torch.randn(BATCH_SIZE, 3, SIZE_PX, SIZE_PX).to(DEVICE, memory_format=layout)
    labels = torch.arange(BATCH_SIZE, device=DEVICE)

    def train():
        for _ in range(STEPS):
            if "teacher" in name:
                with torch.no_grad():
                    teacher(images)
            optimiser.zero_grad()
            with torch.autocast(DEVICE.type, torch.bfloat16, enabled="bf16" in name):
                loss = F.cross_entropy(student(images), labels)
            loss.backward()
            optimiser.step()
        finish_queued_work(DEVICE)
        return STEPS * BATCH_SIZE

    rate(name, train, rounds=4, warmup_rounds=1)
