"""Temperature scaling (Guo et al. 2017), which makes scores comparable between kinds of head.

A cosine head's logits lie within ±1, so their plain softmax is nearly uniform for every photo.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize_scalar
from scipy.special import logsumexp


def fit_temperature(logits: NDArray[np.float64], labels: NDArray[np.int64]) -> float:
    """Return the temperature T that maximises the likelihood of `labels` in softmax(logits / T)."""
    centred = logits - logits.mean(1, keepdims=True)
    spread = float(centred.std())
    if not 0 < spread < np.inf:
        return 1
    # Count one extra photo as wrong: with no errors, the fit would push every top score to 1.
    right = centred[np.arange(len(labels)), labels].sum() / (len(labels) + 1)

    def loss(log_factor: float) -> float:
        temperature = spread * np.exp(log_factor)
        return logsumexp(centred / temperature, axis=1).mean() - right / temperature

    return spread * float(np.exp(minimize_scalar(loss, bounds=(-6, 6), method="bounded").x))
