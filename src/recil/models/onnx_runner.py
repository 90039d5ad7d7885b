"""Runs an exported model, turning a photo's pixels into its answer.

A logged MLflow model carries a copy of this file under another package's name, so this file must
import nothing from recil.
"""

import json
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnxruntime
from numpy.typing import NDArray

onnxruntime.disable_telemetry_events()

UNKNOWN, UNSURE = "unknown", "unsure"


class Verdict(NamedTuple):
    scores: NDArray[np.float64]  # of each class; they sum to 1
    novelty: float | None  # None if the model has no such score
    is_unknown: bool
    features: NDArray[np.float32]  # similar for photos that the model finds similar


def answer_for(best: str, is_unknown: bool, is_unsure: bool) -> str:
    return UNKNOWN if is_unknown else UNSURE if is_unsure else best


class Model:
    def __init__(self, path: Path, threads: int = 0) -> None:
        """Open a model. Each prediction uses `threads` threads, or all cores if that is 0."""
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 4  # hides its complaint when a container forbids pinning
        self.path = path
        self._session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        self._outputs = [output.name for output in self._session.get_outputs()]
        metadata = self._session.get_modelmeta().custom_metadata_map
        self.classes: list[str] = json.loads(metadata["classes"])
        self.size_px: int = json.loads(metadata["preprocessing"])["size_px"]
        self.task: str | None = metadata.get("task")
        self.title = f"{metadata['run']}, task {self.task}" if "run" in metadata else path.name
        self.is_calibrated = "temperature" in metadata
        self._temperature = float(metadata.get("temperature", 1))
        threshold = metadata.get("unknown_threshold")
        self.threshold = None if threshold is None else float(threshold)

    def logits(self, pixels: NDArray[np.uint8]) -> NDArray[np.float32]:
        return self._session.run(["logits"], {"pixels": pixels[None]})[0][0]

    def judge(self, pixels: NDArray[np.uint8]) -> Verdict:
        """Return all that the model says of one square photo."""
        batches = self._session.run(None, {"pixels": pixels[None]})
        outputs = {name: batch[0] for name, batch in zip(self._outputs, batches, strict=True)}
        logits = outputs["logits"]
        odds = np.exp((logits.astype(float) - logits.max()) / self._temperature)
        return Verdict(
            odds / odds.sum(),
            float(outputs["novelty"]) if "novelty" in outputs else None,
            bool(outputs.get(UNKNOWN, False)),
            outputs.get("features", logits - logits.mean()),
        )
