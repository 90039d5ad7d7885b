"""The size and speed of the model that a task leaves."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from pathlib import Path

from torch import Tensor

from recil.config.files import replacing
from recil.errors import reason_for
from recil.footprint.flops import inference_flops
from recil.footprint.onnx_model import Deployed, Runtime, export
from recil.models.backbone import Classifier

ONNX_CHECK_IMAGES = 16
_TOLERATED_DEVIATION = 1e-3


def export_and_measure(
    network: Classifier,
    classes: Sequence[str],
    notes: Mapping[str, str],
    pixels: Tensor,
    path: Path,
) -> tuple[dict[str, float], list[str]]:
    """Write the model to `path`, check it on `pixels`, and return metrics and flags."""
    model = Deployed(deepcopy(network).cpu())
    metrics: dict[str, float] = {"model/params": sum(one.numel() for one in network.parameters())}
    try:
        metrics["flops/inference"] = inference_flops(model.network, model.normalise(pixels[:1]))
        with replacing(path) as draft:
            export(model, pixels.shape[1], classes, notes, draft)
            runtime = Runtime(draft)
            latency_ms, deviation = runtime.latency_ms(pixels), runtime.deviation(model, pixels)
    except Exception as error:  # such as ONNX's limit of 2 GB, which must not cost a trained task
        return metrics, [f"the model could not be exported to ONNX: {reason_for(error)}"]
    metrics |= {"model/onnx_mb": path.stat().st_size / 1e6, "model/latency_ms": latency_ms}
    if deviation <= _TOLERATED_DEVIATION:
        return metrics, []
    return metrics, [f"the ONNX model's logits differ from PyTorch's by {deviation:.1%}"]
