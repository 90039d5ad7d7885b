"""What the run sets for every phase of every method."""

from dataclasses import dataclass, field

from recil.config.settings import Augment
from recil.training.engine import Engine


@dataclass(frozen=True)
class Recipe:
    batch_size: int
    lr: float
    epoch_scale: float
    augment: Augment
    engine: Engine = field(default_factory=Engine)
