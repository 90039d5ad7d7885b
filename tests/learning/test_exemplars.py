import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from recil.learning.exemplars import Budget, herd


def test_herding_by_hand():
    # As unit vectors: (1, 0), (0, 1), (0.6, 0.8), (0.28, 0.96), whose mean is (0.47, 0.69).
    # Row 2 is nearest. With it, row 3 gives the mean (0.44, 0.88), 0.19 away, against 0.27 for
    # row 1 and 0.44 for row 0. Then row 0 gives (0.63, 0.59), 0.19 away, against 0.29 for row 1.
    features = torch.tensor([[2.0, 0], [0, 5], [3, 4], [7, 24]])
    assert herd(features, quota=9).tolist() == [2, 3, 0, 1]


@given(st.integers(3, 30), st.integers(1, 35), st.integers(0, 1000))
def test_herding_follows_its_definition(count, quota, seed):
    features = np.random.default_rng(seed).normal(size=(count, 4))
    unit = features / np.linalg.norm(features, axis=1, keepdims=True)
    picks = []
    for _ in range(min(quota, count)):
        unused = [row for row in range(count) if row not in picks]
        errors = [np.linalg.norm(unit.mean(0) - unit[[*picks, row]].mean(0)) for row in unused]
        picks.append(unused[np.argmin(errors)])
    assert herd(torch.from_numpy(features), quota).tolist() == picks


def test_quotas():
    assert [Budget(total=2000).quota(classes) for classes in (10, 30, 100)] == [200, 66, 20]
    assert Budget(per_class=20).quota(7) == 20
    assert Budget().quota(7) == 0
