"""Does the least that `learn` or `update` must do, with ONNX Runtime, NumPy and Pillow alone.

    python bare_learner.py BACKBONE.onnx STATE_FOLDER PHOTOS [--mlflow]

It decodes the photos that it has not seen, runs the backbone on them, fits a linear discriminant to
all features, and writes a model. It validates, meters, checks and draws nothing.
"""

import json
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from PIL import Image, ImageOps

backbone, state, photos = map(Path, sys.argv[1:4])
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
session = onnxruntime.InferenceSession(backbone, options)
size_px = session.get_inputs()[0].shape[-1]


def features_of(path):
    photo = Image.open(path)
    photo.draft(None, (2 * size_px,) * 2)
    square = ImageOps.pad(photo.convert("RGB"), (size_px,) * 2, Image.Resampling.BILINEAR, "grey")
    image = (np.asarray(square, np.float32) / 255 - 0.45) / 0.225
    return session.run(None, {"images": image.transpose(2, 0, 1)[None]})[0][0]


state.mkdir(exist_ok=True)
known = {}
if (state / "features.npy").exists():
    files = json.loads((state / "files.json").read_text())
    known = dict(zip(files, np.load(state / "features.npy"), strict=True))
paths = sorted(photos.glob("*/*"))
rows = np.stack([known[str(one)] if str(one) in known else features_of(one) for one in paths])
np.save(state / "features.npy", rows)
(state / "files.json").write_text(json.dumps([*map(str, paths)]))

classes, labels = np.unique([path.parent.name for path in paths], return_inverse=True)
means = np.stack([rows[labels == label].mean(0) for label in range(len(classes))])
within = (rows - means[labels]).astype(np.float64)
covariance = within.T @ within / len(rows)
covariance += 0.1 * covariance.trace() / len(covariance) * np.eye(len(covariance))
weight = np.linalg.solve(covariance, means.T).astype(np.float32)
model = onnx.load(backbone)
model.graph.initializer.append(onnx.numpy_helper.from_array(weight, "weight"))
model.graph.node.append(onnx.helper.make_node("MatMul", ["pooled", "weight"], ["logits"]))
onnx.save(model, state / "model.onnx")

if "--mlflow" in sys.argv:
    import mlflow

    with mlflow.start_run():
        mlflow.log_metric("classes", len(classes))
        mlflow.log_artifact(str(state / "model.onnx"))
