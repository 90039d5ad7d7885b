"""Turns a run of an earlier format into one of today's. No other module knows an old format.

A run that is only read is migrated in memory. Its folder follows once a command has claimed it.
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

Stored = dict[str, Any]

# What a run did if it does not record these settings. The others have their defaults.
_IMPLIED_SETTINGS = {"labels": "none", "zip_encoding": "cp437", "bit_depth": 16}
# The same for a method's own settings, as `compare` spells them. They are their class's defaults.
IMPLIED_METHOD_SETTINGS = {
    **dict.fromkeys(("balanced", "frozen_statistics", "imprint", "mixed_precision"), "false"),
    **{"recursive": "false", "tune": "false", "rotations": "0", "frozen_stages": "0"},
    **{"optimiser": "sgd", "warm_up": "0.0", "initial_scale": "1.0"},
    **{"least_steps": "0", "most_epochs": "1000000"},
}


def current_results(results: Stored, folder: Path) -> Stored:
    """Return the contents of a `results.json` in today's format. It may change `results`."""
    if results["format_version"] == 1:
        results = _format_2_of(results, folder)
    if results["format_version"] == 2:
        results = _format_3_of(results)
    return results


def _format_3_of(results: Stored) -> Stored:
    """State the run's kind, which earlier releases inferred from its settings at each use."""
    kind = RunRequest.model_construct(**results["settings"]).kind
    return results | {"format_version": 3, "kind": kind}


def _format_2_of(results: Stored, folder: Path) -> Stored:
    tasks, deployed = results["tasks"], None
    defaults = RunRequest.model_construct().model_dump(mode="json")
    settings = results["settings"] = defaults | _IMPLIED_SETTINGS | results["settings"]
    # Only `learn` had these defaults. From its next update on, it learns what it held out.
    is_of_learn = settings["unknown"] or settings["fit"] == "pad"
    if is_of_learn and settings["method"] == "layer-lda" and settings["experiment"] == "custom":
        settings["validation"] = "cross" if len(tasks) == len(results["increments"]) else "split"
    for task in tasks:
        task["deployed_before"] = deployed
        failures = task.get("gate_failures") or ["it missed its gate"] * task.get("held_back", 0)
        task["findings"] = [{"code": "min_accuracy", "text": text} for text in failures]
        if metric.MODEL_ONNX_MB in task["metrics"] and not task.get("held_back"):
            deployed = task["task"]
    windows = [results.get(name) for name in ("attempt", "inference", "station")]
    for one in filter(None, (*tasks, *windows, *results.get("lost_work", ()))):
        if (energy := one["energy"]) and energy.get("exact_counter") is None:
            energy["exact_counter"] = energy["source"] not in ("shelly", "simulated")
    if link := results.get("mlflow"):
        link["tracking_uri"] = without_password(link["tracking_uri"])
    if any("accuracy_by_class" not in task for task in tasks):
        with suppress(OSError, ValueError):  # the split is lost
            _add_evidence(results, json.loads((folder / "split.json").read_bytes()))
    return results | {"format_version": 2, "deployed": deployed}


def current_split(split: Stored, increments: list[int], is_synthetic: bool) -> Stored:
    """Return the contents of a `split.json` with all of today's fields."""
    from recil.data.layout import has_own_split

    if "one_session" not in split:  # it was split without regard to sessions, if recil split it
        is_spared = is_synthetic or has_own_split(row[0] for row in split["train"] + split["val"])
        split["one_session"] = [] if is_spared else split["classes"]
    flags = {"is_from_table": False, "is_cross_validated": False}
    empty: Stored = {"doubts": {}, "retired": {}, "former_names": {}}
    return {"increments": increments, **flags, **empty, **split}


def _add_evidence(results: Stored, split: Stored) -> None:
    """Give each accuracy the number of photos and the interval that can still be known."""
    from recil.runs.answers import accuracy_of_count

    split = current_split(split, results["increments"], results["synthetic_data"])
    sizes, key = Counter(row[1] for row in split["val"]), metric.ACCURACY_TOP1
    for task, known in zip(results["tasks"], accumulate(split["increments"]), strict=False):
        classes, metrics = split["classes"][:known], task["metrics"]
        photos = sum(sizes[name] for name in classes)
        if photos and key in metrics and "accuracy_by_class" not in task:
            metrics |= accuracy_of_count(metrics[key], photos).as_metrics(key)
            task["one_session_classes"] = len({*classes} & {*split["one_session"]})


def needs_migration(folder: Path) -> bool:
    """Return whether a folder's files differ from today's, and not only its `results.json`."""
    stored = _read(folder / "results.json")
    return stored is not None and stored["format_version"] == 1


def migrate_folder(folder: Path) -> None:
    """Give a claimed folder today's files. `results.json` goes last, so a kill does no harm."""
    if (stored := _read(folder / "results.json")) is None or stored["format_version"] != 1:
        return
    results = current_results(stored, folder)
    stems = [folder / f"checkpoints/task-{task['task']:03}" for task in results["tasks"]]
    split = _read(folder / "split.json") or _read(folder / "checkpoints/spare-split.json")
    # Format 1 kept a task's own split only if the next update replaced it.
    for task, stem in reversed(list(zip(results["tasks"], stems, strict=True))):
        split = _read(stem.with_suffix(".split.json")) or split
        if split and (stem.with_suffix(".safetensors").exists() or stem == stems[-1]):
            _write(stem.with_suffix(".split.json"), split)
        _migrate_model(task, stem.with_suffix(".onnx"), task["task"] == results["deployed"])
        _migrate_checkpoint(task, stem.with_suffix(".safetensors"), split, results["settings"])
        split = None if task.get("by_update") else split
    for name in ("checkpoints/spare-results.json", "results.json"):
        _write(folder / name, results)
    (folder / "checkpoints/spare-split.json").unlink(missing_ok=True)


def _migrate_model(task: Stored, own: Path, is_deployed: bool) -> None:
    """Keep the deployed model under its task's name too, and note a digest that is missing."""
    from recil.models.onnx_runner import Model

    deployed, digests = own.parents[1] / "model.onnx", task.setdefault("sha256", {})
    with suppress(Exception):  # a missing or damaged model is found later, as in any run
        if is_deployed:  # its own file was there only until it had been deployed
            copy_over(*((own, deployed) if own.exists() else (deployed, own)))
        if "model" not in digests and Model(own).task in (None, str(task["task"])):
            digests["model"] = file_sha256(own)


def _migrate_checkpoint(task: Stored, path: Path, split: Stored | None, settings: Stored) -> None:
    import numpy as np
    from safetensors import SafetensorError, safe_open
    from safetensors.numpy import load_file, save_file

    digests = task["sha256"]
    with suppress(OSError, SafetensorError), safe_open(path, "np") as file:
        metadata, names = file.metadata(), list(file.keys())
        is_migrated = "format" in metadata
        if not is_migrated and digests.setdefault("checkpoint", now := file_sha256(path)) != now:
            return
        has_twin = any(name.startswith("twin.") for name in names)
        if not is_migrated and (has_twin or "image_counts" not in metadata):
            tensors = _without_twin(load_file(path), task.get("precision") == "int8")
            classes = sum(json.loads(metadata["increments"]))
            if settings["method"] == "simplecil":  # a length of 0 takes no further photos
                lengths = (f"state.lengths.{label}" for label in range(classes))
                tensors = {name: np.zeros((), np.float32) for name in lengths} | tensors
            sizes = Counter(row[1] for row in split["train"]) if split else Counter()
            counts = [sizes[name] for name in split["classes"]] if split else [1] * classes
            metadata = {"cached": "[]", "image_counts": json.dumps(counts[:classes])} | metadata
            with replacing(path) as draft:
                save_file(tensors, draft, metadata | {"format": str(FORMAT_VERSION)})
        digests["checkpoint"] = file_sha256(path)


def _without_twin(tensors: Stored, is_int8: bool) -> Stored:
    """Keep the head of the precision that was deployed. `auto` stored one for each."""
    twin = {name: tensors.pop(name) for name in list(tensors) if name.startswith("twin.")}
    if is_int8:
        return tensors | {name.replace("twin.", "state.", 1): one for name, one in twin.items()}
    return {name: one for name, one in tensors.items() if name != "int8_extractor"}


def _read(path: Path) -> Stored | None:
    with suppress(OSError, ValueError):
        return json.loads(path.read_bytes())
    return None


def _write(path: Path, stored: Stored) -> None:
    write_file(path, json.dumps(stored, indent=1).encode())
