"""Holds the results of a context study, laid out as the paper's Table 2."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from recil import metric
from recil.runs.folder import Run
from recil.support.tables import write_csv

MATRIX_CSV = "contexts.csv"
MATRIX_PLOT = "contexts.png"
_COST_KEYS = (
    metric.SUMMARY_ENERGY_NET_KWH,
    metric.SUMMARY_ENERGY_GROSS_KWH,
    metric.SUMMARY_TIME_TRAIN_S,
)


@dataclass(frozen=True)
class ContextMatrix:
    """The accuracy of training on one context (a row) and validating on each (a column)."""

    name: str
    folder: Path
    runs: Mapping[str, Run]  # keyed by the context that each run trained on

    @property
    def contexts(self) -> list[str]:
        return list(self.runs)

    @property
    def synthetic_data(self) -> bool:
        return any(run.results.synthetic_data for run in self.runs.values())

    @property
    def title(self) -> str:
        return self.name + (" (synthetic data)" if self.synthetic_data else "")

    @property
    def metrics(self) -> dict[str, float]:
        return {
            f"trained_on/{trained_on}/{context}": accuracy
            for trained_on in self.contexts
            for context, accuracy in zip(self.contexts, self.row(trained_on), strict=True)
        }

    def row(self, trained_on: str) -> list[float]:
        """Return the last task's accuracy on each context, for the run trained on `trained_on`."""
        metrics = self.runs[trained_on].results.tasks[-1].metrics
        return [metrics[metric.ACCURACY_CONTEXT + context] for context in self.contexts]

    def save(self) -> None:
        rows = [
            {
                "trained_on": context,
                **dict(zip(self.contexts, self.row(context), strict=True)),
                **{
                    key.removeprefix("summary/"): run.results.summary.get(key) for key in _COST_KEYS
                },
                "energy_source": run.results.energy_source,
                "synthetic_data": run.results.synthetic_data,
            }
            for context, run in self.runs.items()
        ]
        write_csv(self.folder / MATRIX_CSV, rows)
