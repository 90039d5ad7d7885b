"""Runs an exported model, turning a photo's pixels into a score for each class.

A logged MLflow model carries a copy of this file under another package's name, so this file must
import nothing from recil.
"""

import json
from pathlib import Path

import numpy as np
import onnxruntime
from numpy.typing import NDArray

onnxruntime.disable_telemetry_events()


class Model:
    def __init__(self, path: Path, threads: int = 0) -> None:
        """Open a model. Each prediction uses `threads` threads, or all cores if that is 0."""
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 4  # hides its complaint when a container forbids pinning
        self._session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        metadata = self._session.get_modelmeta().custom_metadata_map
        self.classes: list[str] = json.loads(metadata["classes"])
        self.size_px: int = json.loads(metadata["preprocessing"])["size_px"]
        self.title = f"{metadata.get('run', path.name)}, task {metadata.get('task')}"
        self.is_calibrated = "temperature" in metadata
        self._temperature = float(metadata.get("temperature", 1))

    def logits(self, pixels: NDArray[np.uint8]) -> NDArray[np.float32]:
        return self._session.run(["logits"], {"pixels": pixels[None]})[0][0]

    def scores(self, pixels: NDArray[np.uint8]) -> NDArray[np.float64]:
        """Return each class's score for one square photo. The scores sum to 1."""
        logits = self.logits(pixels).astype(float)
        odds = np.exp((logits - logits.max()) / self._temperature)
        return odds / odds.sum()
