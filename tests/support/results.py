"""Made-up results, for tests of code that reads runs without making them."""

from datetime import UTC, datetime
from pathlib import Path

from recil.config.resolve import resolve_settings
from recil.energy.origin import EnergyOrigin
from recil.runs.folder import Run
from recil.runs.results import InferenceRecord, Results, TaskRecord
from recil.runs.summary import summarise

NOW = datetime(2026, 1, 1, tzinfo=UTC)


def made_up_results(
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
    """Return the results of a run in which a task takes 100 s and 1 TFLOP for each kWh.

    Args:
        accuracies: Each task's accuracy in percent. With fewer than `increments`, the run is
            unfinished.
        kwh: Each task's net energy, over an idle power of 60 W.
        updates: The tasks after task 0 that are trained jointly.
        increments: Each task's number of new classes, by default 2.
        source: The energy source. With None, the run records no energy.
        host: The machine's name.
        prediction_j: The net energy of one prediction, if that was metered.
        inference_flops: The FLOPs of one prediction by each task's model, by default 1e9.
        options: Further options of `recil.run`.
    """
    increments = increments or [2] * len(accuracies)
    inference_flops = inference_flops or [1e9] * len(accuracies)
    options = {"data": "/photos", "joint_update": list(updates) or "none", **options}
    settings = resolve_settings("custom", {"increments": increments, **options})
    origin = None
    if source:
        origin = EnergyOrigin(
            source=source, meter="plug", host=host, baseline_w=60, baseline_measured=NOW
        )

    tasks = []
    for number, accuracy in enumerate(accuracies):
        old_class_count = sum(increments[:number])
        class_count = old_class_count + increments[number]
        metrics = {
            "accuracy/top1": accuracy,
            "time/train_s": 100 * kwh[number],
            "flops/train": 1e12 * kwh[number],
            "flops/inference": inference_flops[number],
            "model/onnx_mb": 5,
            "memory/exemplars": 20 * class_count,
            "data/classes": class_count,
        }
        if source:
            metrics["energy/net_kwh"] = kwh[number]
        is_joint = number == 0 or number in updates or settings.method == "joint"
        task = TaskRecord(
            task=number,
            kind="joint" if is_joint else "incremental",
            classes=[f"part{label}" for label in range(old_class_count, class_count)],
            started=NOW,
            energy=origin,
            metrics=metrics,
            flags=[],
            accuracy_by_task=[accuracy] * (number + 1),
            keeps_all_old_data=False,
        )
        tasks.append(task)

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
    """Write `results.json` into a new folder, and return that folder's absolute path."""
    folder = Path(folder).absolute()
    folder.mkdir(parents=True)
    Run(folder, results).save()
    return folder


def runs_without_folder(all_results):
    """Return runs of which only `results.json` is known."""
    return [Run(Path("absent"), results) for results in all_results]
