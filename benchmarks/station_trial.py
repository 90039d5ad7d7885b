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
WEEKS, KILLS, PHOTOS = 26, 10, 25


class Station:
    def __init__(self, source, folder):
        self.source, self.data, self.run = source, folder / "photos", folder / "line1"
        self.environment = {"HOME": str(folder), "MLFLOW_DISABLE_TELEMETRY": "true"}
        self.environment |= {
            key: os.environ[key]
            for key in os.environ.keys() & {"RECIL_HOME", "OMP_NUM_THREADS", "PYTHONPATH"}
        }
        self.arriving = sorted(path.name for path in (source / "train").iterdir())[1::4]
        self.classes, self.tasks = [], []

    def add_part(self, photos=PHOTOS):
        self.classes.append(name := self.arriving.pop())
        self.copy(sorted((self.source / "train" / name).iterdir())[:photos], name)

    def copy(self, photos, name):
        (self.data / name).mkdir(parents=True, exist_ok=True)
        for photo in photos:
            shutil.copy(photo, self.data / name / f"{photo.parents[1].name}-{photo.name}")

    def correct(self, dice):
        """File up to five of a class's photos that the model misnames, as an operator would."""
        name = dice.choice([one for one in self.classes if (self.source / "val" / one).exists()])
        wrong = [
            one
            for one in recil.predict(self.run, self.source / "val" / name)
            if one.top[0].name != name
        ]
        self.copy(photos := [Path(one.file) for one in wrong[:5]], name)
        return name, photos

    def start(self, *words):
        command = [sys.executable, "-m", "recil", *map(str, words), "--quiet"]
        log = (self.run.parent / "cron.log").open("a")
        return subprocess.Popen(
            command, env=self.environment, cwd=self.run.parent, stdout=log, stderr=log
        )

    def update(self, *options):
        return self.start("update", self.run, "--settle-seconds", 0, "--min-accuracy", 50, *options)

    def check(self, is_current):
        results, split = (
            json.loads((self.run / name).read_text()) for name in ("results.json", "split.json")
        )
        started = [task["started"] for task in results["tasks"]]
        assert started[: len(self.tasks)] == self.tasks
        self.tasks = started
        photos = sorted(self.source.glob("val/*/*_001.jpg"))
        predictions = recil.predict(self.run, *photos, top=99)
        mlflow.set_tracking_uri(results["mlflow"]["tracking_uri"])
        run_id = results["mlflow"]["run_id"]
        served = mlflow.pyfunc.load_model(f"runs:/{run_id}/model")
        answers = served.predict(pd.DataFrame({"photo": [one.read_bytes() for one in photos]}))
        assert answers["class"].tolist() == [one.answer for one in predictions]
        assert answers["score"].round(4).tolist() == [
            round(one.top[0].score, 4) for one in predictions
        ]
        assert mlflow.get_run(run_id).info.status == "FINISHED"
        if is_current:
            assert sorted(guess.name for guess in predictions[0].top) == sorted(self.classes)
        listed = {row[0] for row in split["train"] + split["val"]}
        assert {str(path.relative_to(self.data)) for path in self.data.glob("*/*")} <= listed
        return results["tasks"][-1]["metrics"]["accuracy/top1"]


def live_through(station, week, dice, attic):
    """Change the data as the week demands, and return the update's options and any corrections."""
    if week == 4:
        station.add_part(photos=5)
    elif week in (8, 17):
        shutil.move(station.data / (name := station.classes.pop(0)), attic)
        return ["--retire", name], None
    elif week == 11:
        old, station.classes[1] = station.classes[1], "renamed part"
        (station.data / old).rename(station.data / "renamed part")
        return ["--rename", f"{old}=renamed part"], None
    elif week == 20:
        return ["--joint-update", "now"], None
    elif week == 23:
        station.classes.append((back := min(attic.iterdir())).name)
        shutil.move(back, station.data)
    elif week % 3 == 0:
        return [], station.correct(dice)
    elif week % 3 == 1 or week == 2:
        station.add_part()
    return [], None


def main(source, folder, *options):
    station, dice = Station(Path(source).absolute(), Path(folder).absolute()), random.Random(1)
    (attic := station.run.parent / "attic").mkdir(parents=True)
    for _ in range(6):
        station.add_part()
    assert station.start("learn", station.data, "--out", station.run, *options).wait() == 0
    busy_weeks = [week for week in range(2, WEEKS + 1) if week % 3 < 2 and week != 14]
    killed_weeks, last_s = dice.sample(busy_weeks, KILLS), 0
    for week in range(1, WEEKS + 1):
        if week == 14:  # the disk is not mounted
            away = station.data.rename(station.data.with_name("away"))
            station.data.mkdir()
            assert station.update().wait() == 2
            away.replace(station.data)
        options, corrected = live_through(station, week, dice, attic)
        note = ""
        while week in killed_weeks and not note:
            process, wait_s = station.update(*options), dice.uniform(0.4, 1) * last_s
            try:
                process.wait(wait_s)
                last_s *= 0.7  # it ended first, so draw again
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()
                note = f"killed after {wait_s:.1f} s; "
                assert not recil.predict(station.run, next(station.data.glob("*/*")))[0].fault
        tasks, started_s = len(station.tasks), time.monotonic()
        status = station.update(*options).wait()
        took_s = time.monotonic() - started_s
        assert status in (0, 1)
        accuracy = station.check(is_current=status == 0)
        if len(station.tasks) > tasks and not note:
            last_s = took_s
        if corrected and corrected[1]:
            right = [
                one.top[0].name == corrected[0] for one in recil.predict(station.run, *corrected[1])
            ]
            note += f"{sum(right)} of {len(right)} corrections are named correctly"
        print(
            f"week {week:2}: exit {status}, {len(station.tasks):2} tasks, {accuracy:.1f}%, "
            f"{took_s:.0f} s; {note}",
            flush=True,
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
