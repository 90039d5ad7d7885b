"""What `recil learn` ends with: how good the model is, and what to type next."""

import shlex

from recil.runs.folder import MODEL, Run
from recil.terminal.console import say
from recil.units import counted, percent

_GOOD_ENOUGH_PERCENT = 95


def print_model(run: Run, validation_photos: int) -> None:
    metrics, folder = run.results.tasks[-1].metrics, shlex.quote(str(run.folder))
    accuracy, classes = metrics["accuracy/top1"], int(metrics["data/classes"])
    say(
        f"\nThe model knows {counted(classes, 'class', 'classes')}, and names {percent(accuracy)} "
        f"of {counted(validation_photos, 'validation photo')} correctly."
    )
    say("It did not learn from those, but photos from another day or camera can score lower.")
    if accuracy < _GOOD_ENOUGH_PERCENT:
        say("To do better, add photos of the classes that it confuses, or see docs/learn.md.")
    if not run.results.tasks[-1].is_deployable:
        say("It could not be exported, for the reason above. Try another --backbone.")
        return
    say(f"It takes {metrics['model/latency_ms']:.1f} ms a photo here: {run.folder / MODEL}")
    say(f"\nTo classify photos:          recil predict {folder} PHOTOS")
    say(f"To see what it confuses:     recil explain {folder}")
    say(f"To learn new class folders:  recil update {folder}")
