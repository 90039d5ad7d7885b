import torch

from recil.learning.exemplars import herd


def test_herding(rate):
    """Choose 20 exemplars among a class's 166 photos, as in InVar-100, given their features."""
    features = torch.randn(166, 512)

    def herd_one_class():
        herd(features, quota=20)
        return 1

    rate("herding", herd_one_class, unit="classes", rounds=200, warmup_rounds=5)
