"""Temperature scaling (Guo et al. 2017), so that a score means the same under every head.

A cosine head's logits lie within ±1, and their plain softmax is nearly even whatever the photo.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize_scalar
from scipy.special import logsumexp


def fit_temperature(logits: NDArray[np.float64], labels: NDArray[np.int64]) -> float:
    """The divisor of the logits under which their softmax makes `labels` most likely."""
    centred = logits - logits.mean(1, keepdims=True)
    spread = float(centred.std())
    if not 0 < spread < np.inf:
        return 1
    # As if one more photo had been wrong. With none wrong, the best scores would all be 1.
    right = centred[np.arange(len(labels)), labels].sum() / (len(labels) + 1)

    def loss(log_factor: float) -> float:
        temperature = spread * np.exp(log_factor)
        return logsumexp(centred / temperature, axis=1).mean() - right / temperature

    return spread * float(np.exp(minimize_scalar(loss, bounds=(-6, 6), method="bounded").x))
