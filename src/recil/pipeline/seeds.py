"""Each task draws from the seed and its own number alone."""

import numpy as np
import torch


def seed_initial_weights(seed: int) -> None:
    _seed_torch(seed, 0)


def seed_task(seed: int, task: int) -> None:
    _seed_torch(seed, task + 1)


def _seed_torch(seed: int, stream: int) -> None:
    torch.manual_seed(int(np.random.SeedSequence([seed, stream]).generate_state(1)[0]))
