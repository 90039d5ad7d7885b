"""Made-up results, for what reads runs without making them."""

from datetime import UTC, datetime
from itertools import accumulate
from pathlib import Path

from recil.config.resolve import resolve_settings
from recil.energy.origin import EnergyOrigin
from recil.runs.folder import Run
from recil.runs.results import InferenceRecord, Results, TaskRecord
from recil.runs.summary import summarise

NOW = datetime(2026, 1, 1, tzinfo=UTC)


def made_up(
    accuracies,
    kwh,
    *,
    updates=(),
    increments=None,
    source="shelly",
    host="line-1",
    prediction_j=None,
    inference_flops=None,
    **options,
):
    """A task takes 100 s and 1 TFLOP for each kWh."""
    increments = increments or [2] * len(accuracies)
    options = {"data": "/photos", "joint_update": list(updates) or "none", **options}
    settings = resolve_settings("custom", {"increments": increments, **options})
    origin = source and EnergyOrigin(
        source=source, meter="plug", host=host, baseline_w=60, baseline_measured=NOW
    )
    tasks = []
    for task, (accuracy, used, classes) in enumerate(
        zip(accuracies, kwh, accumulate(increments), strict=False)
    ):
        metrics = {
            "accuracy/top1": accuracy,
            "time/train_s": 100 * used,
            "flops/train": 1e12 * used,
            "flops/inference": inference_flops[task] if inference_flops else 1e9,
            "model/onnx_mb": 5,
            "memory/exemplars": 20 * classes,
            "data/classes": classes,
        }
        is_joint = task in (0, *updates) or settings.method == "joint"
        tasks.append(
            TaskRecord(
                task=task,
                kind="joint" if is_joint else "incremental",
                classes=[f"part{label}" for label in range(classes - increments[task], classes)],
                started=NOW,
                energy=origin,
                metrics=metrics | ({"energy/net_kwh": used} if source else {}),
                flags=[],
                accuracy_by_task=[accuracy] * (task + 1),
                keeps_all_old_data=False,
            )
        )
    results = Results(
        kind=settings.kind,
        name=f"{settings.method}-s{settings.seed}-{settings.joint_update}",
        status="finished",
        settings=settings.model_dump(mode="json"),
        environment={"host": host, "device": "cpu", "threads": 2},
        synthetic_data=False,
        increments=increments,
        tasks=tasks,
    )
    if prediction_j:
        results.inference = InferenceRecord(
            task=len(tasks) - 1,
            started=NOW,
            seconds=60,
            images=1000,
            energy=origin,
            net_j=1000 * prediction_j,
            flags=[],
        )
    results.summary = summarise(results)
    return results


def stored(results, folder):
    folder = Path(folder).absolute()
    folder.mkdir(parents=True)
    Run(folder, results).save()
    return folder


def in_no_folder(all_results):
    """Runs of which only `results.json` is known."""
    return [Run(Path("absent"), results) for results in all_results]
