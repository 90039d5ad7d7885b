"""Three weeks on a production line, replayed through a station's HTTP routes.

    python -m benchmarks.line_replay PARTS18 FOLDER weeks [SEED ...]
    python -m benchmarks.line_replay PARTS18 FOLDER undisturbed [SEED ...]

The model knows 11 classes on the table and the floor, with a limit of 10% that is certified on
their validation photos. The line shows photos that it was not trained on, each time cropped and lit
a little differently. There are few of those, so the same scenes return after they have been taught.
Every third one is therefore kept from the line, and the model is scored on those after each lesson.
"""

import random
import shutil
import sys
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

from PIL import Image, ImageEnhance
from playwright.sync_api import sync_playwright

import recil
from tests.support.serving import encoded, serving

LOOKALIKES = ("bearing_box_ax16", "container_box_red", "em_02", "f20_20_G", "m30")
NEW_PARTS = ("motor", "s40_40_G")
NEW_BACKGROUND = "cloth"
PARTS_A_DAY = 130
UNDISTURBED_PARTS = 1000
SEEDED_RECIL = "import random, sys; random.seed({}); from recil.cli.main import main; main()"


def is_known(photo):
    return photo.parent.name not in LOOKALIKES + NEW_PARTS


def is_on_new_background(photo):
    return photo.name.startswith(NEW_BACKGROUND)


def learn_base(source, folder):
    if (folder / "base").exists():
        return
    for split, name in (("train", "photos"), ("val", "later")):
        for photo in source.glob(f"{split}/*/*"):
            if is_known(photo) and not is_on_new_background(photo):
                target = folder / name / photo.parent.name
                target.mkdir(parents=True, exist_ok=True)
                shutil.copy(photo, target)
    recil.learn(folder / "photos", out=folder / "base", meter="none")
    recil.evaluate(folder / "base", folder / "later", max_error=10, refit=True)


def reshot(path, rng):
    photo = Image.open(path).convert("RGB")
    left, top, right, bottom = (rng.uniform(0, 0.06) * side for side in photo.size * 2)
    photo = photo.crop((left, top, photo.width - right, photo.height - bottom))
    return encoded(ImageEnhance.Brightness(photo).enhance(rng.uniform(0.9, 1.1)), "JPEG")


class Line:
    """A camera, and an operator who knows every part."""

    def __init__(self, station, folder, seed):
        self.station = station
        self.folder = folder
        self.rng = random.Random(seed)
        self.truths = {}
        self.lessons = Counter()

    def run(self, photos, parts, until_alarm=None, seen_share=1):
        """Send parts, of whose missorted ones the operator sees a share. Return their counts."""
        counts = Counter()
        for number in range(1, parts + 1):
            path = self.rng.choice(photos)
            row = self.station.ask(reshot(path, self.rng))
            self.truths[str(row["id"])] = path.parent.name
            counts["parts"] += 1
            if not row["doubtful"]:
                counts["automatic"] += 1
                if row["answer"] != path.parent.name:
                    counts["wrong"] += 1
                    if self.rng.random() < seen_share:
                        self.station.label([row["id"]], path.parent.name)
            if number % 10 == 0:
                self.review(kinds={"spot_check"})

            alarms = self.station.json("/health")["alarms"]
            counts.update({f"alarm {code}": 1 for code in alarms if f"alarm {code}" not in counts})
            if until_alarm and set(until_alarm) & set(alarms):
                break
        return counts

    def review(self, kinds=("spot_check", "alike", "others")):
        """Label the waiting photos rightly."""
        while groups := [group for group in self.station.json("/review") if group["kind"] in kinds]:
            for photo in (photo for group in groups for photo in group["photos"]):
                self.station.label([photo], self.truths[photo])

    def lesson(self):
        outcome = self.station.finish("/update")
        self.lessons[outcome["state"]] += 1
        return outcome

    def report(self, title, counts):
        status = self.station.json("/status")
        alarms = [key for key in counts if key.startswith("alarm")]
        print(
            f"  {title}: {counts['automatic']} of {counts['parts']} automatic, "
            f"{counts['wrong']} wrong; {status['limit']['state']}, "
            f"{len(status['manual_parts'])} manual parts; {', '.join(alarms) or 'no alarm'}",
            flush=True,
        )

    def days(self, photos, unseen, count):
        """Let the station learn all that waits, and run a day, several times."""
        for _ in range(count):
            self.review()
            outcome = self.lesson()
            if outcome["state"] in ("held_back", "failed"):
                print("  REFUSED:", outcome["lines"], outcome["for_engineer"])
            self.report("a lesson and a day", self.run(photos, PARTS_A_DAY))
            predictions = recil.predict(self.folder, *unseen)
            hits = [
                prediction.answer == Path(prediction.file).parent.name
                for prediction in predictions
                if not (prediction.is_unsure or prediction.is_unknown)
            ]
            print(f"    unseen: {len(hits)} of {len(unseen)} automatic, {hits.count(False)} wrong")


def press_highlighted_buttons(line):
    """Press each highlighted button in Identify and Review, and print what that has saved."""
    before = set(line.folder.glob("taught/*/*"))
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        for screen in ("identify", "review"):
            page.goto(f"{line.station.url}/#{screen}")
            page.wait_for_timeout(3000)
            for button in page.locator(f"#{screen} button.main:enabled:visible").element_handles():
                button.dispatch_event("click")
        page.wait_for_timeout(500)
    saved = len(set(line.folder.glob("taught/*/*")) - before)

    suggested = [
        line.truths[photo] == group["likely"]
        for group in line.station.json("/review")
        for photo in group["photos"]
        if group["likely"] and photo in line.truths
    ]
    print(
        f"  the highlighted buttons save {saved} labels. To accept every suggestion would save "
        f"{suggested.count(False)} wrong ones of {len(suggested)}"
    )


def teach_wrongly(line, photos):
    """Teach ten shots of a part as a black profile, and send further ones."""
    line.station.teach("f20_20_B", [reshot(line.rng.choice(photos), line.rng) for _ in range(10)])
    print(f"  {line.lesson()['headline']}")
    line.report("after a wrong lesson", line.run(photos, 20))


@contextmanager
def fresh_line(folder, seed):
    run = folder / "run"
    shutil.rmtree(run, ignore_errors=True)
    shutil.copytree(folder / "base", run)
    command = [sys.executable, "-c", SEEDED_RECIL.format(seed)]
    with (
        (folder / "station.log").open("a") as log,
        serving(run, "--meter", "none", command=command, stderr=log) as station,
    ):
        yield Line(station, run, seed)


def photos_of_the_line(source):
    """Return those of known parts, of the look-alikes, of new parts, and on the new background."""
    photos = sorted(source.glob("*/*/*"))
    usual = [photo for photo in photos if not is_on_new_background(photo)]
    known = [photo for photo in usual if is_known(photo) and photo.parts[-3] == "val"]
    lookalikes = [photo for photo in usual if photo.parent.name in LOOKALIKES]
    new = [photo for photo in usual if photo.parent.name in NEW_PARTS]
    return known, lookalikes, new, list(filter(is_on_new_background, photos))


def weeks(source, folder, seed):
    groups = photos_of_the_line(source)
    reserved = [group[seed % 3 :: 3] for group in groups]
    known, lookalikes, new, on_cloth = (
        sorted(set(group) - set(unseen)) for group, unseen in zip(groups, reserved, strict=True)
    )
    unseen_known, unseen_lookalikes, unseen_new, unseen_on_cloth = reserved
    mixed = known + lookalikes  # in equal numbers
    for seen_share in (0, 0.5):
        with fresh_line(folder, seed) as line:
            line.run(known, PARTS_A_DAY)
            counts = line.run(mixed, 2000, until_alarm=["error"], seen_share=seen_share)
            line.report(f"look-alikes, if {seen_share:.0%} of the mistakes are seen", counts)
    with fresh_line(folder, seed) as line:
        line.run(known, PARTS_A_DAY)
        counts = line.run(list(filter(is_known, on_cloth)), 500, until_alarm=["unknown"])
        line.report("the new background, before any lesson", counts)

    with fresh_line(folder, seed) as line:
        teach_wrongly(line, [photo for photo in lookalikes if photo.parent.name == "em_02"])

    with fresh_line(folder, seed) as line:
        line.report("week 1", line.run(known, 3 * PARTS_A_DAY))
        line.report("week 2, look-alikes", line.run(mixed, 1000, until_alarm=["error"]))
        line.report("while the limit is broken", line.run(mixed, PARTS_A_DAY))
        press_highlighted_buttons(line)
        line.days(mixed, unseen_known + unseen_lookalikes, 3)

        for name in NEW_PARTS:
            shown = line.rng.sample([photo for photo in new if photo.parent.name == name], 10)
            line.station.teach(name, [reshot(photo, line.rng) for photo in shown])
            outcome = line.lesson()
            print(f"  {outcome['headline']} {outcome['lines']}")
        line.days(mixed + new, unseen_known + unseen_lookalikes + unseen_new, 1)

        line.report("week 3, the new background", line.run(on_cloth, 500, ["unknown", "error"]))
        press_highlighted_buttons(line)
        line.days(on_cloth, unseen_on_cloth, 3)
        print(f"  lessons: {dict(line.lessons)}")


def undisturbed(source, folder, seed):
    known, *_ = photos_of_the_line(source)
    with fresh_line(folder, seed) as line:
        line.report("undisturbed", line.run(known, UNDISTURBED_PARTS))


def main(source, folder, trial, *seeds):
    source = Path(source).absolute()
    folder = Path(folder).absolute()
    learn_base(source, folder)
    for seed in map(int, seeds or [1]):
        print(f"seed {seed}", flush=True)
        {"weeks": weeks, "undisturbed": undisturbed}[trial](source, folder, seed)


if __name__ == "__main__":
    main(*sys.argv[1:])
