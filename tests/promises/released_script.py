"""The script of docs/results.md as release 613d44f shows it. It must never need a change."""

import json
import math

import numpy as np
import onnxruntime
from PIL import Image, ImageOps

options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1  # more would keep spinning between photos
session = onnxruntime.InferenceSession("model.onnx", options)
metadata = session.get_modelmeta().custom_metadata_map
preprocessing = json.loads(metadata["preprocessing"])
size = preprocessing["size_px"]
# Older models omit these.
draft = preprocessing.get("jpeg_draft_px", math.ceil(1.5 * size))
fit, depth = preprocessing.get("fit", "squeeze"), preprocessing.get("bit_depth", 16)
region = preprocessing.get("region") or (0, 0, 1, 1)
BILINEAR = Image.Resampling.BILINEAR


def square(path):
    photo = Image.open(path)
    photo.draft(None, (draft, draft))  # decodes a JPEG at a reduced size
    photo = ImageOps.exif_transpose(photo)
    if photo.mode.startswith("I;16"):
        photo = Image.fromarray((np.asarray(photo) >> (depth - 8)).clip(max=255).astype(np.uint8))
    if photo.has_transparency_data:
        white = Image.new("RGBA", photo.size, "white")
        photo = Image.alpha_composite(white, photo.convert("RGBA"))
    box = [round(share * side) for share, side in zip(region, photo.size * 2, strict=True)]
    photo = photo.convert("RGB").crop(box)
    if fit == "crop":
        return np.asarray(ImageOps.fit(photo, (size, size), BILINEAR))
    sides = [size * side / max(photo.size) if fit == "pad" else size for side in photo.size]
    width, height = (max(1, round(side)) for side in sides)
    padded = Image.new("RGB", (size, size), (128, 128, 128))
    padded.paste(
        photo.resize((width, height), BILINEAR), ((size - width) // 2, (size - height) // 2)
    )
    return np.asarray(padded)


def answer(path):
    names = [output.name for output in session.get_outputs()]
    outputs = dict(zip(names, session.run(None, {"pixels": square(path)[None]}), strict=True))
    if "unknown" in outputs and outputs["unknown"][0]:
        return "unknown"
    return json.loads(metadata["classes"])[outputs["logits"].argmax()]


print(answer("photo.jpg"))
