"""Starts a new class's proxies where its features lie."""

import warnings
from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from scipy.cluster.vq import kmeans2
from torch import Tensor

_ITERATIONS = 20


def cluster_centres(pooled: Tensor, count: int) -> Tensor:
    """The k-means centres of the unit features. With too few images, some centres repeat."""
    points = np.unique(F.normalize(pooled).double().cpu().numpy(), axis=0)
    seed = int(torch.randint(2**31, ()))
    with warnings.catch_warnings(action="ignore"):  # an empty cluster keeps its last centre
        centres, _ = kmeans2(points, min(count, len(points)), _ITERATIONS, minit="++", rng=seed)
    return torch.from_numpy(centres[np.arange(count) % len(centres)]).to(pooled)


def clustering_flops(image_counts: Sequence[int], count: int, width: int) -> int:
    return sum(2 * _ITERATIONS * images * min(count, images) * width for images in image_counts)
