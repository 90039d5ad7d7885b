"""Turns a run of an earlier format into one of today's. No other module knows an old format.

A run that is only read is migrated in memory, by `current_results` and `current_split`. Its files
follow in `migrate_folder`, once a command has claimed the folder. The steps name files and keys
literally, since those belong to a stored format, which does not change with the code.

Every command that opens a run imports this module, so the steps import heavy modules themselves.
"""

import json
from collections import Counter
from contextlib import suppress
from itertools import accumulate
from pathlib import Path
from typing import Any

from recil import metric
from recil.config.settings import RunRequest
from recil.files import copy_over, file_sha256, replacing, write_file
from recil.runs.link import without_password
from recil.runs.results import FORMAT_VERSION

JsonObject = dict[str, Any]
Tensors = dict[str, Any]

# What a run did if it does not record these settings. The others have their defaults.
_IMPLIED_SETTINGS = {"labels": "none", "zip_encoding": "cp437", "bit_depth": 16}


# The record, in memory


def current_results(results: JsonObject, folder: Path) -> JsonObject:
    """Bring the contents of a `results.json` to today's format, in place, and return them."""
    if results["format_version"] == 1:
        _complete_settings(results)
        _add_findings(results)
        _add_deployments(results)
        _add_counter_exactness(results)
        _remove_mlflow_password(results)
        _add_accuracy_evidence(results, folder)
        results["format_version"] = 2
    if results["format_version"] == 2:
        _add_kind(results)
        results["format_version"] = 3
    return results


def _complete_settings(results: JsonObject) -> None:
    defaults = RunRequest.model_construct().model_dump(mode="json")
    settings = defaults | _IMPLIED_SETTINGS | results["settings"]
    results["settings"] = settings

    # Format 1 does not say which command made a run, but only `learn` had these defaults.
    is_from_learn = (
        (settings["unknown"] or settings["fit"] == "pad")
        and settings["method"] == "layer-lda"
        and settings["experiment"] == "custom"
    )
    if is_from_learn:
        # From its next update on, a finished run also learns the photos that it held out.
        is_finished = len(results["tasks"]) == len(results["increments"])
        settings["validation"] = "cross" if is_finished else "split"


def _add_findings(results: JsonObject) -> None:
    """Turn the texts on why a task was held back into findings. The gate had only floors then."""
    for task in results["tasks"]:
        texts = task.get("gate_failures") or []
        if task.get("held_back") and not texts:
            texts = ["it missed its gate"]
        task["findings"] = [{"code": "min_accuracy", "text": text} for text in texts]


def _add_deployments(results: JsonObject) -> None:
    """State which task was deployed when. It was always the latest one that could be."""
    deployed = None
    for task in results["tasks"]:
        task["deployed_before"] = deployed
        if metric.MODEL_ONNX_MB in task["metrics"] and not task.get("held_back"):
            deployed = task["task"]
    results["deployed"] = deployed


def _add_counter_exactness(results: JsonObject) -> None:
    """State whether each meter's energy counter was exact, which followed from its source."""
    windows = [
        *results["tasks"],
        *results.get("lost_work", ()),
        results.get("attempt"),
        results.get("inference"),
        results.get("station"),
    ]
    for window in windows:
        origin = window["energy"] if window else None
        if origin and origin.get("exact_counter") is None:
            origin["exact_counter"] = origin["source"] not in ("shelly", "simulated")


def _remove_mlflow_password(results: JsonObject) -> None:
    if link := results.get("mlflow"):
        link["tracking_uri"] = without_password(link["tracking_uri"])


def _add_accuracy_evidence(results: JsonObject, folder: Path) -> None:
    """Give each accuracy the number of photos and the interval that the split still shows."""
    if all("accuracy_by_class" in task for task in results["tasks"]):
        return
    split = _read_json(folder / "split.json")
    if split is None:
        return
    split = current_split(split, results["increments"], results["synthetic_data"])
    photo_counts = _photos_per_class(split["val"])
    for task, class_count in zip(results["tasks"], accumulate(split["increments"]), strict=False):
        if "accuracy_by_class" not in task:
            classes = split["classes"][:class_count]
            photos = sum(photo_counts[name] for name in classes)
            one_session_classes = len(set(classes) & set(split["one_session"]))
            _add_evidence_to_task(task, photos, one_session_classes)


def _add_evidence_to_task(task: JsonObject, photos: int, one_session_classes: int) -> None:
    from recil.runs.answers import accuracy_of_count  # it imports scipy

    metrics = task["metrics"]
    if photos and metric.ACCURACY_TOP1 in metrics:
        accuracy = accuracy_of_count(metrics[metric.ACCURACY_TOP1], photos)
        metrics |= accuracy.as_metrics(metric.ACCURACY_TOP1)
        task["one_session_classes"] = one_session_classes


def _add_kind(results: JsonObject) -> None:
    """State the run's kind, which earlier releases inferred from its settings at each use."""
    results["kind"] = RunRequest.model_construct(**results["settings"]).kind


# The split, in memory


def current_split(split: JsonObject, increments: list[int], is_synthetic: bool) -> JsonObject:
    """Return the contents of a `split.json` with all of today's fields."""
    defaults = {
        "increments": increments,
        "is_from_table": False,
        "is_cross_validated": False,
        "doubts": {},
        "retired": {},
        "former_names": {},
        "contexts": [],
    }
    if "one_session" not in split:
        defaults["one_session"] = _one_session_classes(split, is_synthetic)
    return defaults | split


def _one_session_classes(split: JsonObject, is_synthetic: bool) -> list[str]:
    """Return all classes if recil made the split, which it did without regard to sessions."""
    from recil.data.layout import has_own_split  # it imports Pillow

    files = (row[0] for row in split["train"] + split["val"])
    if is_synthetic or has_own_split(files):
        return []
    return split["classes"]


def _photos_per_class(rows: list[list[Any]]) -> Counter[str]:
    return Counter(row[1] for row in rows)


# The files of a claimed folder


def needs_migration(folder: Path) -> bool:
    """Return whether a folder's files differ from today's, and not only its `results.json`."""
    results = _read_json(folder / "results.json")
    return results is not None and results["format_version"] == 1


def migrate_folder(folder: Path) -> None:
    """Give a claimed folder today's files. `results.json` goes last, so a kill does no harm."""
    results = _read_json(folder / "results.json")
    if results is None or results["format_version"] != 1:
        return
    results = current_results(results, folder)
    _migrate_task_files(results, folder)
    _write_json(folder / "checkpoints/spare-results.json", results)
    _write_json(folder / "results.json", results)
    (folder / "checkpoints/spare-split.json").unlink(missing_ok=True)


def _migrate_task_files(results: JsonObject, folder: Path) -> None:
    """Give each task its own split, model and checkpoint.

    Format 1 kept a task's own split only if the next update replaced it. So this goes backwards
    from the last task, and each split also holds for the tasks before, up to an update.
    """
    split = _read_json(folder / "split.json") or _read_json(folder / "checkpoints/spare-split.json")
    for task in reversed(results["tasks"]):
        checkpoint_file = folder / f"checkpoints/task-{task['task']:03}.safetensors"
        split_file = checkpoint_file.with_suffix(".split.json")
        model_file = checkpoint_file.with_suffix(".onnx")

        split = _read_json(split_file) or split
        if split and (checkpoint_file.exists() or task is results["tasks"][-1]):
            _write_json(split_file, split)

        task.setdefault("sha256", {})
        with suppress(Exception):  # a missing or damaged model is found later, as in any run
            if task["task"] == results["deployed"]:
                _keep_deployed_model_twice(model_file, folder / "model.onnx")
            _add_model_digest(task, model_file)
        _migrate_checkpoint(task, checkpoint_file, split, results["settings"]["method"])

        if task.get("by_update"):
            split = None


def _keep_deployed_model_twice(model_file: Path, deployed_file: Path) -> None:
    """Copy the model to the name that it lacks. In format 1, deploying it renamed its file."""
    if model_file.exists():
        copy_over(model_file, deployed_file)
    else:
        copy_over(deployed_file, model_file)


def _add_model_digest(task: JsonObject, model_file: Path) -> None:
    """Record the model's digest if that is missing, unless the file is another task's model."""
    from recil.models.onnx_runner import Model  # it imports ONNX Runtime

    if "model" not in task["sha256"] and Model(model_file).task in (None, str(task["task"])):
        task["sha256"]["model"] = file_sha256(model_file)


def _migrate_checkpoint(
    task: JsonObject, path: Path, split: JsonObject | None, method: str
) -> None:
    """Rewrite a checkpoint if need be, and record its digest. A damaged one is left as it is."""
    from safetensors import SafetensorError, safe_open

    digests = task["sha256"]
    with suppress(OSError, SafetensorError):
        with safe_open(path, "np") as checkpoint:
            metadata = checkpoint.metadata()
            tensor_names = checkpoint.keys()

        if "format" not in metadata:  # otherwise, a migration that was killed has rewritten it
            digest = file_sha256(path)
            if digests.setdefault("checkpoint", digest) != digest:
                return
            has_twin = any(name.startswith("twin.") for name in tensor_names)
            if has_twin or "image_counts" not in metadata:
                is_int8 = task.get("precision") == "int8"
                _rewrite_checkpoint(path, metadata, split, method, is_int8)
        digests["checkpoint"] = file_sha256(path)


def _rewrite_checkpoint(
    path: Path, metadata: dict[str, str], split: JsonObject | None, method: str, is_int8: bool
) -> None:
    from safetensors.numpy import load_file, save_file

    class_count = sum(json.loads(metadata["increments"]))
    tensors = _without_twin_head(load_file(path), is_int8)
    if method == "simplecil":
        tensors = _with_prototype_lengths(tensors, class_count)

    defaults = {"cached": "[]", "image_counts": json.dumps(_image_counts(split, class_count))}
    with replacing(path) as draft:
        save_file(tensors, draft, defaults | metadata | {"format": str(FORMAT_VERSION)})


def _without_twin_head(tensors: Tensors, is_int8: bool) -> Tensors:
    """Keep only the deployed precision's head. `auto` also stored one for int8, as a twin."""
    twin = {name: tensor for name, tensor in tensors.items() if name.startswith("twin.")}
    kept = {name: tensor for name, tensor in tensors.items() if name not in twin}
    if is_int8:
        for name, tensor in twin.items():
            kept[name.replace("twin.", "state.", 1)] = tensor
    else:
        kept.pop("int8_extractor", None)
    return kept


def _with_prototype_lengths(tensors: Tensors, class_count: int) -> Tensors:
    """Add the lengths that SimpleCIL lacks. A class whose length is 0 takes no further photos."""
    import numpy as np

    lengths = {f"state.lengths.{label}": np.zeros((), np.float32) for label in range(class_count)}
    return lengths | tensors


def _image_counts(split: JsonObject | None, class_count: int) -> list[int]:
    """Return each class's number of training photos, or 1 for each if the split is lost."""
    if not split:
        return [1] * class_count
    photo_counts = _photos_per_class(split["train"])
    return [photo_counts[name] for name in split["classes"][:class_count]]


def _read_json(path: Path) -> JsonObject | None:
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError):
        return None


def _write_json(path: Path, content: JsonObject) -> None:
    write_file(path, json.dumps(content, indent=1).encode())
