import math

import pytest
import torch

from recil.models.heads import ProxyHead, linear_head


def test_a_grown_head_keeps_the_old_weights():
    old = torch.nn.Linear(3, 2)
    new = linear_head(5, 4, grown_from=old)
    features = torch.tensor([[1.0, 2, 3, 0, 0]])
    torch.testing.assert_close(new(features)[:, :2], old(features[:, :3]))
    assert new.bias[2:].tolist() == [0, 0]


def test_the_proxy_head_by_hand():
    head = ProxyHead(width=2, proxies_per_class=2)
    head.add_classes(2)
    head.proxies[0].data = torch.tensor([[5.0, 0], [0, 3], [-2, 0], [-7, 0]])
    head.scale.data.fill_(2)
    # The cosines are (1, 0) and (-1, -1).
    expected = [2 * math.e / (math.e + 1), -2]
    assert head(torch.tensor([[4.0, 0]]))[0].tolist() == pytest.approx(expected)
