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

# recil sets this too, but a served model runs without recil. It must come before the import.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
import onnxruntime

# The two answers that are no class. The model's outputs that flag them have the same names.
UNKNOWN = "unknown"
UNSURE = "unsure"

ONNX_RUNTIME = "onnxruntime"
OPENVINO = "openvino"

# Maps the pixels of one photo, as a batch of 1, to each output. Threads may call it at once.
_Forward = Callable[[NDArray[Any]], list[NDArray[Any]]]


class ModelOutput(NamedTuple):
    """Everything that a model computes for one photo, or for several views of one part."""

    scores: NDArray[np.float64]  # of each class; they sum to 1
    novelty: float | None  # None if the model has no such score
    is_unknown: bool
    features: NDArray[np.float32]  # similar for photos that the model finds similar
    is_unsure: bool  # by the model's own threshold
    is_doubtful: bool = False  # whether it has asked its second network


class Model:
    """An exported `model.onnx`, opened for predictions on the CPU.

    Args:
        file: The model's path or content.
        threads: How many threads each prediction uses. One takes the least energy. More shorten the
            wait for a single photo.
        runtime: `onnxruntime` or `openvino`.
        workers: How many predictions may run at once.
    """

    def __init__(
        self, file: Path | bytes, threads: int = 1, runtime: str = ONNX_RUNTIME, workers: int = 1
    ) -> None:
        session = open_session(file, threads)
        self._output_names = [output.name for output in session.get_outputs()]
        if runtime == OPENVINO:
            self._forward = _openvino_forward(file, threads, workers)
        else:
            self._forward = lambda pixels: session.run(None, {"pixels": pixels})

        metadata = session.get_modelmeta().custom_metadata_map
        self.classes: list[str] = json.loads(metadata["classes"])
        self.preprocessing: dict[str, Any] = json.loads(metadata["preprocessing"])
        self.size_px: int = self.preprocessing["size_px"]
        self.task: str | None = metadata.get("task")
        self.title = f"{metadata['run']}, task {self.task}" if "run" in metadata else "model"

        self.is_calibrated = "temperature" in metadata
        self.threshold = _optional_float(metadata.get("unknown_threshold"))
        self.max_error = _optional_float(metadata.get("max_error"))
        self.manual_classes: list[str] = json.loads(metadata.get("manual_classes", "[]"))
        self._temperature = float(metadata.get("temperature", 1))
        self._min_score_together = float(metadata.get("min_score_together", 0))

    def logits(self, pixels: NDArray[np.uint8]) -> NDArray[np.float32]:
        """Return the logits of one square photo, whose pixels are size_px × size_px × RGB."""
        batches = self._forward(pixels[None])
        return batches[self._output_names.index("logits")][0]

    def judge(self, pixels: NDArray[np.uint8]) -> ModelOutput:
        """Return the scores and flags of one square photo."""
        batches = self._forward(pixels[None])
        outputs = {name: batch[0] for name, batch in zip(self._output_names, batches, strict=True)}
        logits = outputs["logits"]
        odds = np.exp((logits.astype(float) - logits.max()) / self._temperature)
        return ModelOutput(
            scores=odds / odds.sum(),
            novelty=_optional_float(outputs.get("novelty")),
            is_unknown=bool(outputs.get(UNKNOWN, False)),
            features=outputs.get("features", logits - logits.mean()),
            is_unsure=bool(outputs.get(UNSURE, False)),
            is_doubtful=bool(outputs.get("doubtful", False)),
        )

    def together(self, verdicts: Sequence[ModelOutput]) -> ModelOutput:
        """Combine the verdicts on several views of one part, by their mean logits and novelty."""
        if len(verdicts) == 1:
            return verdicts[0]

        log_scores = [np.log(verdict.scores.clip(min=1e-300)) for verdict in verdicts]
        mean_log_scores = np.mean(log_scores, 0)
        odds = np.exp(mean_log_scores - mean_log_scores.max())
        scores = odds / odds.sum()

        novelty = None
        is_unknown = False
        if self.threshold is not None:
            novelty = float(np.mean([verdict.novelty or 0 for verdict in verdicts]))
            is_unknown = novelty > self.threshold

        is_manual = self.classes[scores.argmax()] in self.manual_classes
        return ModelOutput(
            scores=scores,
            novelty=novelty,
            is_unknown=is_unknown,
            features=np.mean([verdict.features for verdict in verdicts], 0),
            is_unsure=is_manual or bool(scores.max() < self._min_score_together),
        )


def open_session(model: Path | bytes, threads: int = 1) -> onnxruntime.InferenceSession:
    """Open an ONNX Runtime session on the CPU, which is silent and uses no CPU while idle."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    # Otherwise, idle threads keep their cores busy long after each prediction.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    options.log_severity_level = 4  # errors are raised anyway
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


def _openvino_forward(file: Path | bytes, threads: int, workers: int) -> _Forward:
    # OpenVINO's converter is not needed, and importing it would send telemetry.
    sys.modules.setdefault("openvino.tools.ovc", None)  # type: ignore[arg-type]
    import openvino  # an optional dependency

    core = openvino.Core()
    model = core.read_model(file)
    _, *photo_shape = model.input().partial_shape
    model.reshape([1, *photo_shape])
    options = {
        "NUM_STREAMS": workers,
        "INFERENCE_NUM_THREADS": workers * threads,
        "INFERENCE_PRECISION_HINT": "f32",  # its default, bf16, would change the answers
        "ENABLE_CPU_PINNING": False,
    }
    compiled = core.compile_model(model, "CPU", options)
    per_thread = threading.local()

    def forward(pixels: NDArray[Any]) -> list[NDArray[Any]]:
        if not hasattr(per_thread, "request"):
            per_thread.request = compiled.create_infer_request()
        return list(per_thread.request.infer(pixels).to_tuple())

    # OpenVINO's bindings can deadlock if two threads make the process's first call at once.
    forward(np.zeros(model.input().shape, np.uint8))
    return forward


def _optional_float(value: Any) -> float | None:
    return None if value is None else float(value)
