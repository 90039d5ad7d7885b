"""Checks on real photos what a run says about its own answers and its photos.

    python -m benchmarks.trust_trials TRIAL SET... --runs FOLDER [--foreign FOLDER]

Each set has `train` and `val` folders. FOLDER keeps the runs, which the trials share.
"""

import argparse
import io
import math
from collections import Counter, defaultdict
from dataclasses import replace
from itertools import compress
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image, ImageOps

import recil
from recil.classifier.cascade import Weighing
from recil.classifier.checkpoint import read_checkpoint
from recil.classifier.fit import logits_left_out
from recil.classifier.held_out import HeldOut
from recil.classifier.misfiles import likely_classes, rivals_by_fold, rivals_left_out
from recil.classifier.recipe import recipe_of
from recil.data.bursts import stored_bursts
from recil.data.folds import assign_folds
from recil.data.framing import framing_of
from recil.data.photo import Photo
from recil.data.pixel_store import decode_photos, open_store, rows_of
from recil.data.series import MAX_SERIES_DISTANCE
from recil.data.sessions import time_of
from recil.data.source_lookup import open_source
from recil.inference.risk_control import automation_of, fit_error_threshold
from recil.inference.scored_photos import ModelOutputs, ScoredPhotos
from recil.runs.answers import accuracy_of
from recil.runs.folder import Run
from recil.runs.split_file import read_split

SEEDS = range(10, 20)  # the limits were chosen on the seeds 0 to 2
CHANGES = {
    "half the size": lambda photo: photo.resize((photo.width // 2, photo.height // 2)),
    "JPEG quality 40": lambda photo: recompressed(photo, 40),
    "shifted": lambda photo: photo.rotate(0, translate=(photo.width // 30, -photo.height // 50)),
    "cropped": lambda photo: photo.crop((photo.width // 25, photo.height // 33, *photo.size)),
    "mirrored": ImageOps.mirror,
}


def recompressed(photo, quality):
    jpeg = io.BytesIO()
    photo.save(jpeg, "JPEG", quality=quality)
    return Image.open(jpeg)


def learned_run(photos, runs, without_every=0):
    """Return the run on a set's training photos, which may lack every nth class."""
    out = runs.absolute() / f"{photos.name}-{without_every}"
    if out.exists():
        return Run.open(out)

    names = sorted(folder.name for folder in (photos / "train").iterdir())
    if without_every:
        names = [name for number, name in enumerate(names, 1) if number % without_every]
    runs.mkdir(exist_ok=True)
    class_order = out.with_suffix(".txt")
    class_order.write_text("\n".join(names))
    return recil.learn(photos / "train", class_order=class_order, meter="none", out=out)


def stored_examples(run):
    """Return the run's catalog, and what gives some photos' examples for the first network."""
    catalog = read_split(run)
    recipe = recipe_of(run.results.tasks[0], run.results.typed_settings)
    features, _ = read_checkpoint(run.checkpoint_file(0), catalog)
    return catalog, lambda photos: features.examples(photos, catalog.classes, recipe)[0]


def stored_series(run, catalog, examples):
    """Return the training photos with their bursts, and the number of each photo's series."""
    settings = run.results.typed_settings
    framing = framing_of(settings)
    stored, _ = decode_photos(open_source(settings.data, "auto"), catalog.train, framing)
    rows = rows_of(stored)
    bursts = stored_bursts(catalog.train, open_store(framing), rows)
    scored = ScoredPhotos(catalog.train, rows, *bursts)
    return scored, np.array(with_series(scored, examples).bursts)


def with_series(scored, examples):
    features = examples.plain_features
    standardised = (features - features.mean(0)) / (features.std(0) + 1e-6)
    return scored.with_series(standardised, MAX_SERIES_DISTANCE)


def cross_validate_by_series(scored, examples):
    """Return the photos that `learn` cross-validates, their `HeldOut`, and each photo's fold."""
    scored = with_series(scored, examples)
    folds = np.array(assign_folds(scored.photos, scored.bursts, "session").numbers)
    return scored.where(folds >= 0), HeldOut.cross_validated([examples], folds), folds


def sessions_of(answers):
    """Return a key for each photo: its minute, or else its burst, or else its run of ten files."""
    times_s = [time_of(Photo(answer.file, answer.truth, None, None)) for answer in answers]
    if not any(math.isnan(time_s) for time_s in times_s):
        return [
            f"{answer.truth} {time_s // 60}"
            for answer, time_s in zip(answers, times_s, strict=True)
        ]

    bursts = [answer.burst for answer in answers]
    if 2 * len(set(bursts)) < len(answers):
        return bursts
    return [index // 10 for index in range(len(answers))]


def automated_in_hindsight(answers, max_error):
    """Return the percentage that the best threshold for these very answers would automate."""
    named = [answer for answer in answers if not answer.is_unknown]
    named.sort(key=lambda answer: -answer.score)
    mistakes = np.cumsum([not answer.is_right for answer in named])
    error_rates = mistakes / np.arange(1, 1 + len(named))
    last_accepted = np.flatnonzero(error_rates <= max_error / 100).max(initial=-1)
    return 100 * (1 + last_accepted) / len(answers)


def promises(photos, runs):
    """Fit an error threshold on two thirds of the sessions, and test it on the others."""
    answers = recil.evaluate(learned_run(photos, runs).folder, photos / "val").all_answers
    session_keys, sessions = np.unique(sessions_of(answers), return_inverse=True)
    session_count = len(session_keys)
    split_count = 200

    for max_error in (1, 5, 10):
        broken = 0
        automated = []
        in_hindsight = []
        for seed in range(split_count):
            order = np.random.default_rng(seed).permutation(session_count)
            is_fitted = order[sessions] < 2 / 3 * session_count
            fitted = list(compress(answers, is_fitted))
            tested = list(compress(answers, ~is_fitted))

            threshold = fit_error_threshold(
                items=fitted, photos=fitted, max_error=max_error, doubt=None
            )
            automation = automation_of(tested, threshold)
            if automation.wrong > max_error:
                broken += 1
            if threshold.meets_target:
                automated.append(automation.automated)
            in_hindsight.append(automated_in_hindsight(tested, max_error))

        refused = split_count - len(automated)
        yield (
            f"{max_error}%, {session_count} sessions: refused {refused / split_count:.1%}, "
            f"broken {broken / split_count:.1%}, "
            f"automated {np.mean(automated or [0]):.0f}% where certified, "
            f"{np.mean(in_hindsight):.0f}% in hindsight"
        )


def nearest_classes(examples):
    """Return each class's most similar other class, by the cosine of the whitened means."""
    directions = examples.head.means.directions
    similarities = directions @ directions.T
    np.fill_diagonal(similarities, -np.inf)
    return similarities.argmax(1)


def misfile_groups(examples, groups, candidates, seed):
    """Choose groups among the candidates that hold 3% of the photos.

    Returns a mask of the chosen photos, and for every photo its group's random wrong label.
    """
    rng = np.random.default_rng(seed)
    sizes = np.bincount(groups)
    order = rng.permutation(candidates)
    label_shifts = rng.integers(1, examples.classes, len(sizes))
    group_count = 1 + np.searchsorted(sizes[order].cumsum(), round(0.03 * len(groups)))
    is_misfiled = np.isin(groups, order[:group_count])
    return is_misfiled, (examples.labels + label_shifts[groups]) % examples.classes


def misfiles(photos, runs):
    """Give 3% of the photos a wrong label, and count how many the list of suspects finds."""
    run = learned_run(photos, runs)
    catalog, examples_of = stored_examples(run)
    clean = examples_of(catalog.train)
    scored, series = stored_series(run, catalog, clean)
    nearest_labels = nearest_classes(clean)[clean.labels]

    def suspects_with(labels):
        relabelled = [
            replace(photo, class_name=catalog.classes[label])
            for photo, label in zip(catalog.train, labels, strict=True)
        ]
        examples = replace(clean, labels=labels)
        _, held_out, folds = cross_validate_by_series(scored._replace(photos=relabelled), examples)
        outcomes = held_out.outcomes(Weighing(), labels[folds >= 0])
        by_fold = rivals_by_fold(outcomes, held_out.logits(Weighing()), labels, folds)
        left_out = rivals_left_out(logits_left_out(examples), labels, by_fold)
        return list(likely_classes(left_out, by_fold, labels))

    def describe_detection(groups, candidates, destination):
        recalls = []
        list_lengths = []  # as multiples of the number of misfiled photos
        for seed in SEEDS:
            is_misfiled, random_labels = misfile_groups(clean, groups, candidates, seed)
            wrong_labels = random_labels if destination == "at random" else nearest_labels
            suspects = suspects_with(np.where(is_misfiled, wrong_labels, clean.labels))
            misfiled_count = is_misfiled.sum()
            recalls.append(is_misfiled[suspects[: 2 * misfiled_count]].sum() / misfiled_count)
            list_lengths.append(len(suspects) / misfiled_count)
        return f"{np.mean(recalls):.0%} in twice as many rows, of {np.mean(list_lengths):.1f} times"

    yield f"clean: {len(suspects_with(clean.labels))} of {len(series)} photos are named"

    photo_numbers = np.arange(len(series))
    series_sizes = np.bincount(series)
    medium_series = np.flatnonzero((series_sizes >= 3) & (series_sizes <= 12))
    for unit, groups, candidates in (
        ("photos", photo_numbers, photo_numbers),
        ("series", series, medium_series),
    ):
        if len(candidates) == 0:
            continue
        for destination in ("at random", "into the nearest class"):
            yield f"{unit} {destination}: {describe_detection(groups, candidates, destination)}"


def copies(photos, runs):
    """Count the new photos, and the edited training photos, that `evaluate` calls copies."""
    run_folder = learned_run(photos, runs).folder
    false_copies = recil.evaluate(run_folder, photos / "val").seen
    yield f"val: {len(false_copies)} are called copies {list(false_copies.items())[:3]}"

    training_photos = sorted(photos.glob("train/*/*"))
    originals = training_photos[3 :: len(training_photos) // 100]
    for name, change in CHANGES.items():
        with TemporaryDirectory() as folder:
            for number, path in enumerate(originals):
                class_folder = Path(folder, path.parent.name)
                class_folder.mkdir(exist_ok=True)
                changed = change(Image.open(path).convert("RGB"))
                changed.save(class_folder / f"{number}.jpg", quality=90)
            found = recil.evaluate(run_folder, folder).seen
        yield f"{name}: {len(found) / len(originals):.0%}"


def intervals(photos, runs):
    """Hold out a quarter of the series, and see if the reported interval covers their accuracy."""
    run = learned_run(photos, runs)
    catalog, examples_of = stored_examples(run)
    all_examples = examples_of(catalog.train)
    all_scored, series = stored_series(run, catalog, all_examples)
    features = all_examples.features[:, 0]

    trials = []
    for seed in range(40):
        is_series_held_out = np.random.default_rng(seed).random(1 + series.max()) < 0.25
        is_held_out = is_series_held_out[series]
        scored = all_scored.where(~is_held_out)
        if len({photo.class_name for photo in scored.photos}) < all_examples.classes:
            continue
        examples = examples_of(scored.photos)
        validated, held_out, _ = cross_validate_by_series(scored, examples)
        outputs = ModelOutputs(validated, held_out.logits(Weighing()))
        reported = accuracy_of(outputs.judge(catalog.classes).answers)
        whitening, means = examples.head
        predicted = means.opinion(whitening(features[is_held_out])).logits.argmax(1)
        hits = predicted == all_examples.labels[is_held_out]
        trials.append([*reported.interval, 100 * hits.mean()])

    low, high, held_out = np.transpose(trials)
    for name, truth in (("each trial's", held_out), ("their mean", held_out.mean())):
        coverage = np.mean((low <= truth) & (truth <= high))
        yield f"covers {name}: {coverage:.0%} of {len(low)} trials"
    yield f"the mean interval is {low.mean():.1f} to {high.mean():.1f}"
    yield f"held out: {held_out.mean():.1f} ± {held_out.std():.1f}"


def unknown(photos, runs, foreign):
    """Count the photos called unknown: of known classes, of another set, of unlearned classes."""
    full_run = learned_run(photos, runs)
    partial_run = learned_run(photos, runs, without_every=4)

    known_refused = recil.evaluate(full_run.folder, photos / "val").known_refused
    predictions = recil.predict(full_run.folder, *sorted(foreign.glob("*/*"))[::7])
    foreign_refused = np.mean([prediction.is_unknown for prediction in predictions])
    yield (
        f"known: {known_refused:.1f}% refused; foreign: {foreign_refused:.1%} of {len(predictions)}"
    )

    scorecard = recil.evaluate(partial_run.folder, photos / "val")
    refusals_by_class = defaultdict(list)
    for answer in scorecard.unknown_answers:
        refusals_by_class[answer.truth].append(answer.is_unknown)
    percentages = [100 * np.mean(refusals) for refusals in refusals_by_class.values()]

    metrics = partial_run.results.tasks[0].metrics
    estimate = metrics["unknown/lookalikes_refused"]
    low = metrics["unknown/lookalikes_low"]
    high = metrics["unknown/lookalikes_high"]
    covered = sum(low <= percentage <= high for percentage in percentages)
    yield (
        f"unlearned: {scorecard.unknown_refused:.0f}% "
        f"({min(percentages):.0f} to {max(percentages):.0f}%), "
        f"estimated {estimate:.0f}% ({low:.0f} to {high:.0f}%), "
        f"which holds for {covered} of {len(percentages)} classes"
    )


def review(photos, runs):
    """Measure how pure the groups of photos are that `predict --review` makes."""
    class_by_content = {path.read_bytes(): path.parent.name for path in photos.glob("val/*/*")}
    for title, without_every in (("all classes", 0), ("without every fourth class", 4)):
        run_folder = learned_run(photos, runs, without_every).folder
        with TemporaryDirectory() as folder:
            recil.predict(run_folder, photos / "val", review=folder, min_score=0.9)
            groups = [
                Counter(class_by_content[path.read_bytes()] for path in group.iterdir())
                for group in Path(folder).glob("group-*")
            ]
            single = len(list(Path(folder).glob("others/*")))

        grouped = sum(class_counts.total() for class_counts in groups)
        of_main_class = sum(max(class_counts.values()) for class_counts in groups)
        yield (
            f"{title}: {of_main_class} of {grouped} photos in {len(groups)} groups "
            f"are of the main class, {single} stay single"
        )


def main():
    trials = {
        trial.__name__: trial for trial in (promises, misfiles, copies, intervals, unknown, review)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trial", choices=trials)
    parser.add_argument("sets", type=Path, nargs="+")
    parser.add_argument("--runs", type=Path, required=True)
    parser.add_argument("--foreign", type=Path, help="class folders of unrelated photos")
    arguments = parser.parse_args()

    trial = trials[arguments.trial]
    options = {"foreign": arguments.foreign} if trial is unknown else {}
    for photos in arguments.sets:
        for line in trial(photos, arguments.runs, **options):
            print(arguments.trial, photos.name, line, sep=" | ", flush=True)


if __name__ == "__main__":
    main()
