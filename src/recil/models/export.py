"""Exports the deployable model: one ONNX file that holds its class names and preprocessing."""

import io
import json
import statistics
import time
import warnings
from collections.abc import Mapping, Sequence
from copy import deepcopy
from pathlib import Path
from unittest.mock import patch

import numpy as np
import onnx
import onnxruntime
import torch
from torch import Tensor, nn

from recil import metric
from recil.models.backbone import Classifier
from recil.models.flops import inference_flops
from recil.models.normalise import Normalise
from recil.models.novelty import Novelty, output_and_depths
from recil.models.threshold import NOVELTY, set_threshold
from recil.support.errors import reason_for
from recil.support.files import replacing

INPUT, OUTPUT, FEATURES = "pixels", "logits", "features"
_OPSET = 17
_LATENCY_RUNS = 11

onnxruntime.disable_telemetry_events()
ONNX_CHECK_IMAGES = 16
TOLERATED_DEVIATION = 1e-3


class Deployed(nn.Module):
    """Maps uint8 pixels (batch × height × width × RGB) to one logit for each of `labels`.

    By default those are all labels. With a `novelty` score, it also gives that and its features.
    """

    def __init__(
        self,
        network: Classifier,
        labels: Sequence[int] | None = None,
        novelty: Novelty | None = None,
        threshold: float = 0,
    ) -> None:
        super().__init__()
        self.normalise = Normalise(network.backbone.mean, network.backbone.std)
        self.network = deepcopy(network).cpu()
        self.labels, self.novelty, self.threshold = labels, novelty, threshold
        self.eval()

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        images = self.normalise(pixels)
        if self.novelty is None:
            return (self._answered(self.network(images).logits),)
        output, depths = output_and_depths(self.network, images)
        whitened = self.novelty.whiten(torch.cat(depths, 1))
        return self._answered(output.logits), self.novelty(whitened), whitened

    def _answered(self, logits: Tensor) -> Tensor:
        is_all = self.labels is None or len(self.labels) == logits.shape[1]
        return logits if is_all else logits[:, self.labels]


def export(model: Deployed, size_px: int, metadata: Mapping[str, str], path: Path) -> None:
    graph = io.BytesIO()
    outputs = [OUTPUT, NOVELTY, FEATURES] if model.novelty else [OUTPUT]
    # The patch stops the exporter from printing its whole graph when it fails.
    with warnings.catch_warnings(), patch.object(torch._C, "_jit_set_onnx_log_enabled"):
        # The tracing exporter is deprecated, but several times as fast, and this runs every task.
        warnings.simplefilter("ignore")
        torch.onnx.export(
            model,
            (torch.zeros(2, size_px, size_px, 3, dtype=torch.uint8),),
            graph,  # type: ignore[arg-type]
            input_names=[INPUT],
            output_names=outputs,
            dynamic_axes={name: {0: "batch"} for name in (INPUT, *outputs)},
            opset_version=_OPSET,
            dynamo=False,
        )
    backbone = model.network.backbone
    preprocessing = {
        "size_px": size_px,
        **json.loads(metadata.get("preprocessing", "{}")),
        "input": "uint8, batch x height x width x RGB",
        "in_the_model": {"mean": backbone.mean, "std": backbone.std},
    }
    proto = onnx.load_from_string(graph.getvalue())
    onnx.helper.set_model_props(proto, {**metadata, "preprocessing": json.dumps(preprocessing)})
    if model.novelty:
        set_threshold(proto, model.threshold)
    onnx.save(proto, path)


class Runtime:
    """Runs an exported model with ONNX Runtime, on the CPU."""

    def __init__(self, path: Path) -> None:
        options = onnxruntime.SessionOptions()
        # Without a thread count it pins threads to cores, which a container may forbid.
        options.intra_op_num_threads = torch.get_num_threads()
        self._session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])

    def logits(self, pixels: Tensor) -> Tensor:
        (logits,) = self._session.run([OUTPUT], {INPUT: np.asarray(pixels)})
        return torch.from_numpy(logits)

    @torch.no_grad()
    def deviation(self, model: Deployed, pixels: Tensor) -> float:
        """Return the largest difference from PyTorch's logits, relative to the largest logit."""
        expected = model(pixels)[0]
        return float((self.logits(pixels) - expected).abs().max() / expected.abs().max().clamp(1))

    def latency_ms(self, pixels: Tensor) -> float:
        """Return the median time to classify one image."""
        durations_s = []
        for _ in range(_LATENCY_RUNS):
            started_s = time.perf_counter()
            self.logits(pixels[:1])
            durations_s.append(time.perf_counter() - started_s)
        return 1000 * statistics.median(durations_s)


def export_and_measure(
    model: Deployed,
    metadata: Mapping[str, str],
    pixels: Tensor,
    path: Path,
) -> tuple[dict[str, float], list[str]]:
    """Write the model to `path`, check it on `pixels`, and return metrics and flags."""
    metrics: dict[str, float] = {
        metric.MODEL_PARAMS: sum(one.numel() for one in model.network.parameters())
    }
    try:
        metrics[metric.FLOPS_INFERENCE] = inference_flops(
            model.network, model.normalise(pixels[:1])
        ) + (model.novelty.flops if model.novelty else 0)
        with replacing(path) as draft:
            export(model, pixels.shape[1], metadata, draft)
            runtime = Runtime(draft)
            latency_ms, deviation = runtime.latency_ms(pixels), runtime.deviation(model, pixels)
    except Exception as error:  # a failure, such as ONNX's 2 GB limit, must not lose the task
        return metrics, [f"the model could not be exported to ONNX: {reason_for(error)}"]
    metrics |= {
        metric.MODEL_ONNX_MB: path.stat().st_size / 1e6,
        metric.MODEL_LATENCY_MS: latency_ms,
    }
    if deviation <= TOLERATED_DEVIATION:
        return metrics, []
    return metrics, [f"the ONNX model's logits differ from PyTorch's by {deviation:.1%}"]
