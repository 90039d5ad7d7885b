import pytest
import torch

from recil.support.errors import InputError
from recil.training import device


@pytest.fixture(autouse=True)
def no_cuda(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)


def test_without_a_gpu(monkeypatch):
    monkeypatch.setattr(device, "host_gpu_names", list)
    assert device.choose_device("auto").type == "cpu"
    with pytest.raises(InputError, match="no CUDA device"):
        device.choose_device("cuda")


def test_a_gpu_that_torch_cannot_use_stops_the_run_unless_cpu_was_asked_for(monkeypatch):
    monkeypatch.setattr(device, "host_gpu_names", lambda: ["GTX 1070"])
    with pytest.raises(InputError, match=r"(?s)GTX 1070.*--device cpu"):
        device.choose_device("auto")
    assert device.choose_device("cpu").type == "cpu"
