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


def extract_features(session, path, size_px):
    photo = Image.open(path)
    photo.draft(None, (2 * size_px, 2 * size_px))
    square = ImageOps.pad(
        photo.convert("RGB"), (size_px, size_px), Image.Resampling.BILINEAR, "grey"
    )
    image = (np.asarray(square, np.float32) / 255 - 0.45) / 0.225
    batch = image.transpose(2, 0, 1)[None]
    return session.run(None, {"images": batch})[0][0]


def read_cache(state_folder):
    """Return the features of the photos seen before, by path."""
    if not (state_folder / "features.npy").exists():
        return {}
    files = json.loads((state_folder / "files.json").read_text())
    return dict(zip(files, np.load(state_folder / "features.npy"), strict=True))


def features_of(session, paths, state_folder):
    """Return a row of features for each photo, and cache them for the next run."""
    size_px = session.get_inputs()[0].shape[-1]
    cached = read_cache(state_folder)
    features = np.stack(
        [
            cached[str(path)] if str(path) in cached else extract_features(session, path, size_px)
            for path in paths
        ]
    )
    np.save(state_folder / "features.npy", features)
    (state_folder / "files.json").write_text(json.dumps([str(path) for path in paths]))
    return features


def main(backbone_file, state_folder, photos, with_mlflow):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(backbone_file, options)

    state_folder.mkdir(exist_ok=True)
    paths = sorted(photos.glob("*/*"))
    features = features_of(session, paths, state_folder)

    classes, labels = np.unique([path.parent.name for path in paths], return_inverse=True)
    means = np.stack([features[labels == label].mean(0) for label in range(len(classes))])
    centred = (features - means[labels]).astype(np.float64)
    covariance = centred.T @ centred / len(features)
    covariance += 0.1 * covariance.trace() / len(covariance) * np.eye(len(covariance))
    weight = np.linalg.solve(covariance, means.T).astype(np.float32)

    model = onnx.load(backbone_file)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weight, "weight"))
    model.graph.node.append(onnx.helper.make_node("MatMul", ["pooled", "weight"], ["logits"]))
    onnx.save(model, state_folder / "model.onnx")

    if with_mlflow:
        import mlflow  # here, since the time of importing it is part of what is compared

        with mlflow.start_run():
            mlflow.log_metric("classes", len(classes))
            mlflow.log_artifact(str(state_folder / "model.onnx"))


if __name__ == "__main__":
    backbone_file, state_folder, photos = sys.argv[1:4]
    main(Path(backbone_file), Path(state_folder), Path(photos), with_mlflow="--mlflow" in sys.argv)
