import torch

from recil.learning.exemplars import herd


def test_herding(rate):
    """20 of a class's 166 photos, as in InVar-100, given their features."""
    pooled = torch.randn(166, 512)
    rate("herding", lambda: len(herd(pooled, 20)) / 20, "classes", rounds=200, warmup_rounds=5)
