"""Runs an exported model, turning a photo's pixels into its answer.

A logged MLflow model carries a copy of this file under another package's name, so this file must
import nothing from recil.
"""

import json
import os
import sys
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

# Here too, since a served model runs without recil. It takes effect only before the import.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
import onnxruntime

UNKNOWN, UNSURE = "unknown", "unsure"
ONNX_RUNTIME, OPENVINO = "onnxruntime", "openvino"

# Maps the input of one photo, as a batch of 1, to each output. Threads may call it at once.
Run = Callable[[NDArray[Any]], list[NDArray[Any]]]


class Verdict(NamedTuple):
    scores: NDArray[np.float64]  # of each class; they sum to 1
    novelty: float | None  # None if the model has no such score
    is_unknown: bool
    features: NDArray[np.float32]  # similar for photos that the model finds similar
    is_unsure: bool  # by the model's own threshold


def open_session(model: Path | bytes, threads: int = 1) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    # Otherwise, idle threads keep their cores busy long after each prediction.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    options.log_severity_level = 4  # errors are raised anyway
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


def _in_openvino(file: Path | bytes, threads: int, workers: int) -> Run:
    # OpenVINO's converter is not needed, and importing it would send telemetry.
    sys.modules.setdefault("openvino.tools.ovc", None)  # type: ignore[arg-type]
    import openvino

    core = openvino.Core()
    model = core.read_model(file)
    model.reshape([1, *list(model.input().partial_shape)[1:]])
    options = {
        "NUM_STREAMS": workers,
        "INFERENCE_NUM_THREADS": workers * threads,
        "INFERENCE_PRECISION_HINT": "f32",  # its default, bf16, would change the answers
        "ENABLE_CPU_PINNING": False,
    }
    compiled, own = core.compile_model(model, "CPU", options), threading.local()

    def run(pixels: NDArray[Any]) -> list[NDArray[Any]]:
        if not hasattr(own, "request"):
            own.request = compiled.create_infer_request()
        return list(own.request.infer(pixels).to_tuple())

    # OpenVINO's bindings can deadlock if two threads make the process's first call at once.
    run(np.zeros(model.input().shape, np.uint8))
    return run


class Model:
    def __init__(
        self, file: Path | bytes, threads: int = 1, runtime: str = ONNX_RUNTIME, workers: int = 1
    ) -> None:
        """Open a model for `workers` predictions at once, each of which uses `threads` threads.

        One thread takes the least energy. More shorten the wait for a single photo.
        """
        session = open_session(file, threads)
        self._outputs = [output.name for output in session.get_outputs()]
        self._run: Run = (
            _in_openvino(file, threads, workers)
            if runtime == OPENVINO
            else lambda pixels: session.run(None, {"pixels": pixels})
        )
        metadata = session.get_modelmeta().custom_metadata_map
        self.classes: list[str] = json.loads(metadata["classes"])
        self.preprocessing: dict[str, Any] = json.loads(metadata["preprocessing"])
        self.size_px: int = self.preprocessing["size_px"]
        self.task: str | None = metadata.get("task")
        self.title = f"{metadata['run']}, task {self.task}" if "run" in metadata else "model"
        self.is_calibrated = "temperature" in metadata
        self._temperature = float(metadata.get("temperature", 1))
        threshold = metadata.get("unknown_threshold")
        self.threshold = None if threshold is None else float(threshold)
        self.max_error = float(metadata["max_error"]) if "max_error" in metadata else None
        self._min_score_together = float(metadata.get("min_score_together", 0))

    def logits(self, pixels: NDArray[np.uint8]) -> NDArray[np.float32]:
        return self._run(pixels[None])[self._outputs.index("logits")][0]

    def together(self, verdicts: Sequence[Verdict]) -> Verdict:
        """Join the verdicts on several views of one part, by their mean logits and mean novelty."""
        if len(verdicts) == 1:
            return verdicts[0]
        logarithms = np.mean([np.log(one.scores.clip(min=1e-300)) for one in verdicts], 0)
        odds = np.exp(logarithms - logarithms.max())
        scores, features = odds / odds.sum(), np.mean([one.features for one in verdicts], 0)
        is_unsure = bool(scores.max() < self._min_score_together)
        if self.threshold is None:
            return Verdict(scores, None, False, features, is_unsure)
        novelty = float(np.mean([one.novelty or 0 for one in verdicts]))
        return Verdict(scores, novelty, novelty > self.threshold, features, is_unsure)

    def judge(self, pixels: NDArray[np.uint8]) -> Verdict:
        """Return all that the model says of one square photo."""
        batches = self._run(pixels[None])
        outputs = {name: batch[0] for name, batch in zip(self._outputs, batches, strict=True)}
        logits = outputs["logits"]
        odds = np.exp((logits.astype(float) - logits.max()) / self._temperature)
        return Verdict(
            odds / odds.sum(),
            float(outputs["novelty"]) if "novelty" in outputs else None,
            bool(outputs.get(UNKNOWN, False)),
            outputs.get("features", logits - logits.mean()),
            bool(outputs.get(UNSURE, False)),
        )
