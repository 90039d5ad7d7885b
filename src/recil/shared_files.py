"""Stores what several tasks of a run have in common once, such as a frozen backbone's weights.

A shared file lies in `checkpoints/shared`, under its digest. A task's model refers to it as ONNX's
external data, and a checkpoint lists it in its metadata.
"""

import hashlib
import json
import re
from collections.abc import Iterable
from pathlib import Path

from safetensors import safe_open

from recil.files import file_sha256, write_file

SHARED = "shared"  # the folder's name, and the key in a checkpoint's metadata
LEAST_SHARED_BYTES = 2**16

_REFERENCE = re.compile(rf"{SHARED}/[0-9a-f]{{64}}".encode())


def share(content: bytes, task_file: Path) -> str:
    """Store the content unless it is there and intact. Return its path from the task's file."""
    name = f"{SHARED}/{hashlib.sha256(content).hexdigest()}"
    path = task_file.parent / name
    if not (path.is_file() and path.read_bytes() == content):
        write_file(path, content)
    return name


def files_of_checkpoint(path: Path) -> list[Path]:
    """Return the safetensors files that together hold a checkpoint's tensors."""
    with safe_open(path, "np") as file:
        names = json.loads((file.metadata() or {}).get(SHARED, "[]"))
    return [path, *(path.parent / name for name in names)]


def is_intact(shared_file: Path) -> bool:
    return shared_file.is_file() and file_sha256(shared_file) == shared_file.name


def share_weights(model_file: Path) -> None:
    """Move an ONNX file's large tensors into shared files."""
    import onnx  # slow to import

    content = model_file.read_bytes()
    model = onnx.load_from_string(content)
    if model.SerializeToString() != content:  # `whole_model` could not give the same bytes back
        return
    for tensor in model.graph.initializer:
        weights = tensor.raw_data
        if len(weights) >= LEAST_SHARED_BYTES and not tensor.HasField("data_location"):
            onnx.external_data_helper.set_external_data(tensor, share(weights, model_file))
            tensor.ClearField("raw_data")
    write_file(model_file, model.SerializeToString())


def whole_model(model_file: Path) -> bytes | None:
    """Return a task's model as it was exported, or None if its files cannot be read."""
    try:
        content = model_file.read_bytes()
        if f"{SHARED}/".encode() not in content:
            return content
        # Not before: loading it stalls all threads, and so the clock of `track` and the meter.
        import onnx

        model = onnx.load_from_string(content)
        for tensor in model.graph.initializer:
            if tensor.external_data:
                name = Path(tensor.external_data[0].value).name
                tensor.raw_data = (model_file.parent / SHARED / name).read_bytes()
                tensor.ClearField("external_data")
                tensor.ClearField("data_location")
        return model.SerializeToString()
    except Exception:  # a damaged file raises an error of protobuf, which only ONNX imports
        return None


def delete_unused(folder: Path, task_files: Iterable[Path]) -> None:
    """Delete the shared files under `folder` that none of the tasks' files refers to."""
    unused = {path for path in (folder / SHARED).glob("*") if path.is_file()}
    for task_file in task_files if unused else ():
        names = _REFERENCE.findall(task_file.read_bytes())
        unused.difference_update(folder / name.decode() for name in names)
    for path in unused:
        path.unlink()
