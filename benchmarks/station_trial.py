"""Half a year at a station: weekly updates as cron starts them, with faults and `kill -9`.

    python benchmarks/station_trial.py GROCERY81 FOLDER [LEARN OPTIONS]

After each week it checks that `model.onnx` and MLflow's model load and agree, that they answer the
expected classes, and that the run has every photo and every earlier task.
"""

import json
import os
import random
import shutil
import subprocess
import sys
import time
from pathlib import Path

import mlflow
import pandas as pd

import recil

os.environ["MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR"] = "false"

WEEKS = 26
KILLS = 10
PHOTOS_PER_PART = 25
UNMOUNTED_WEEK = 14


class SimulatedStation:
    """A data folder and its run, with the classes and the tasks that the run should have."""

    def __init__(self, source, folder):
        self.source = source
        self.folder = folder
        self.data = folder / "photos"
        self.run = folder / "line1"
        self.retired = folder / "attic"
        self.retired.mkdir(parents=True)

        # As under cron, commands get almost no environment.
        self.environment = {"HOME": str(folder), "MLFLOW_DISABLE_TELEMETRY": "true"}
        for name in ("RECIL_HOME", "OMP_NUM_THREADS", "PYTHONPATH"):
            if name in os.environ:
                self.environment[name] = os.environ[name]

        self.future_classes = sorted(path.name for path in (source / "train").iterdir())[1::4]
        self.classes = []
        self.task_starts = []

    def add_part(self, photo_count=PHOTOS_PER_PART):
        name = self.future_classes.pop()
        self.classes.append(name)
        self.add_photos(sorted((self.source / "train" / name).iterdir())[:photo_count], name)

    def add_photos(self, photos, name):
        (self.data / name).mkdir(parents=True, exist_ok=True)
        for photo in photos:
            shutil.copy(photo, self.data / name / f"{photo.parents[1].name}-{photo.name}")

    def add_corrections(self, rng):
        """Add up to five misclassified photos of one class, and return the class and the photos."""
        testable = [name for name in self.classes if (self.source / "val" / name).exists()]
        name = rng.choice(testable)
        predictions = recil.predict(self.run, self.source / "val" / name)
        mistakes = [prediction for prediction in predictions if prediction.top[0].name != name]
        photos = [Path(mistake.file) for mistake in mistakes[:5]]
        self.add_photos(photos, name)
        return name, photos

    def start_recil(self, *arguments):
        command = [sys.executable, "-m", "recil", *map(str, arguments), "--quiet"]
        with (self.folder / "cron.log").open("a") as log:
            return subprocess.Popen(
                command, env=self.environment, cwd=self.folder, stdout=log, stderr=log
            )

    def start_update(self, *options):
        return self.start_recil(
            "update", self.run, "--settle-seconds", 0, "--min-accuracy", 50, *options
        )

    def check(self, is_deployed):
        """Check the run and its models after an update, and return the last task's accuracy."""
        results = json.loads((self.run / "results.json").read_text())
        task_starts = [task["started"] for task in results["tasks"]]
        assert task_starts[: len(self.task_starts)] == self.task_starts
        self.task_starts = task_starts

        photos = sorted(self.source.glob("val/*/*_001.jpg"))
        predictions = recil.predict(self.run, *photos, top=99)
        check_mlflow_model(results["mlflow"], photos, predictions)
        if is_deployed:
            assert sorted(guess.name for guess in predictions[0].top) == sorted(self.classes)

        split = json.loads((self.run / "split.json").read_text())
        files_in_run = {row[0] for row in split["train"] + split["val"]}
        files_on_disk = {str(path.relative_to(self.data)) for path in self.data.glob("*/*")}
        assert files_on_disk <= files_in_run
        return results["tasks"][-1]["metrics"]["accuracy/top1"]


def check_mlflow_model(link, photos, predictions):
    """Check that MLflow's run is finished, and that its model makes the same predictions."""
    mlflow.set_tracking_uri(link["tracking_uri"])
    model = mlflow.pyfunc.load_model(f"runs:/{link['run_id']}/model")
    answers = model.predict(pd.DataFrame({"photo": [photo.read_bytes() for photo in photos]}))

    assert answers["class"].tolist() == [prediction.answer for prediction in predictions]
    scores = [round(prediction.top[0].score, 4) for prediction in predictions]
    assert answers["score"].round(4).tolist() == scores
    assert mlflow.get_run(link["run_id"]).info.status == "FINISHED"


def change_data(station, week, rng):
    """Make the week's change to the data, and return the update's options and any corrections."""
    options = []
    corrections = None
    if week == 4:
        station.add_part(photo_count=5)
    elif week in (8, 17):
        name = station.classes.pop(0)
        shutil.move(station.data / name, station.retired)
        options = ["--retire", name]
    elif week == 11:
        old_name = station.classes[1]
        station.classes[1] = "renamed part"
        (station.data / old_name).rename(station.data / "renamed part")
        options = ["--rename", f"{old_name}=renamed part"]
    elif week == 20:
        options = ["--joint-update", "now"]
    elif week == 23:
        returning_part = min(station.retired.iterdir())
        station.classes.append(returning_part.name)
        shutil.move(returning_part, station.data)
    elif week % 3 == 0:
        corrections = station.add_corrections(rng)
    elif week % 3 == 1 or week == 2:
        station.add_part()
    return options, corrections


def update_with_unmounted_disk(station):
    moved_data = station.data.rename(station.data.with_name("away"))
    station.data.mkdir()
    assert station.start_update().wait() == 2
    moved_data.replace(station.data)


def kill_an_update(station, options, expected_s, rng):
    """Kill an update midway. Return when it was killed, and the revised expected duration."""
    while True:
        process = station.start_update(*options)
        wait_s = rng.uniform(0.4, 1) * expected_s
        try:
            process.wait(wait_s)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()
            return wait_s, expected_s
        expected_s *= 0.7  # it finished first, so try again sooner


def describe_corrections(station, name, photos):
    if not photos:
        return ""
    hits = [prediction.top[0].name == name for prediction in recil.predict(station.run, *photos)]
    return f"{sum(hits)} of {len(hits)} corrections are named correctly"


def main(source, folder, *learn_options):
    rng = random.Random(1)
    station = SimulatedStation(Path(source).absolute(), Path(folder).absolute())
    for _ in range(6):
        station.add_part()
    learning = station.start_recil("learn", station.data, "--out", station.run, *learn_options)
    assert learning.wait() == 0

    busy_weeks = [week for week in range(2, WEEKS + 1) if week % 3 < 2 and week != UNMOUNTED_WEEK]
    killed_weeks = rng.sample(busy_weeks, KILLS)
    expected_s = 0.0
    for week in range(1, WEEKS + 1):
        if week == UNMOUNTED_WEEK:
            update_with_unmounted_disk(station)
        options, corrections = change_data(station, week, rng)

        note = ""
        if week in killed_weeks:
            killed_after_s, expected_s = kill_an_update(station, options, expected_s, rng)
            note = f"killed after {killed_after_s:.1f} s; "
            any_photo = next(station.data.glob("*/*"))
            assert not recil.predict(station.run, any_photo)[0].fault

        tasks_before = len(station.task_starts)
        started_s = time.monotonic()
        status = station.start_update(*options).wait()
        duration_s = time.monotonic() - started_s
        assert status in (0, 1)

        accuracy = station.check(is_deployed=status == 0)
        task_count = len(station.task_starts)
        if task_count > tasks_before and week not in killed_weeks:
            expected_s = duration_s
        if corrections:
            note += describe_corrections(station, *corrections)
        print(
            f"week {week:2}: exit {status}, {task_count:2} tasks, {accuracy:.1f}%, "
            f"{duration_s:.0f} s; {note}",
            flush=True,
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
