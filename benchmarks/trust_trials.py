"""Checks on real photos what a run says about its own answers and its photos.

    python -m benchmarks.trust_trials TRIAL SET... --runs FOLDER [--foreign FOLDER]

Each set has `train` and `val` folders. FOLDER keeps the runs, which the trials share.
"""

import argparse
import io
import math
from collections import Counter
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image, ImageOps

import recil
from recil.classifier.cross_validation import cross_validated
from recil.classifier.features import read_checkpoint
from recil.classifier.fit import logits_left_out
from recil.classifier.misfiles import likely_classes
from recil.classifier.search_features import recipe_of
from recil.data.bursts import stored_bursts
from recil.data.folds import assign_folds
from recil.data.framing import framing_of
from recil.data.photo import Photo
from recil.data.pixel_store import decode_photos, open_store, rows_of
from recil.data.series import WIDEST_SERIES
from recil.data.sessions import time_of
from recil.data.sources import open_source
from recil.inference.risk_control import fit_promise, outcome_of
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
    photo.save(content := io.BytesIO(), "JPEG", quality=quality)
    return Image.open(content)


def learned(photos, runs, without_every=0):
    """Return the run on a set's training photos, which may lack every nth class."""
    out = runs.absolute() / f"{photos.name}-{without_every}"
    if out.exists():
        return Run.open(out)
    names = sorted(one.name for one in (photos / "train").iterdir())
    kept = [one for at, one in enumerate(names, 1) if not without_every or at % without_every]
    runs.mkdir(exist_ok=True)
    (order := out.with_suffix(".txt")).write_text("\n".join(kept))
    return recil.learn(photos / "train", class_order=order, meter="none", out=out)


def stored_examples(run):
    catalog, recipe = read_split(run), recipe_of(run.results.tasks[0], run.results.typed_settings)
    features, _ = read_checkpoint(run.checkpoint_file(0), catalog, [])
    return catalog, lambda photos: features.examples(photos, catalog.classes, recipe)


def sessions_of(answers):
    """Return a key for each photo: its minute, or else its burst, or else its run of ten files."""
    times_s = [time_of(Photo(one.file, one.truth, None, None)) for one in answers]
    if not any(map(math.isnan, times_s)):
        return [f"{one.truth} {at // 60}" for one, at in zip(answers, times_s, strict=True)]
    if 2 * len({one.burst for one in answers}) < len(answers):
        return [one.burst for one in answers]
    return [at // 10 for at in range(len(answers))]


def promises(photos, runs, _):
    answers = recil.evaluate(learned(photos, runs).folder, photos / "val").all_answers
    sessions = np.unique(sessions_of(answers), return_inverse=True)[1]
    for target in (1, 5, 10):
        broken, shares, best = 0, [], []
        for seed in range(200):
            order = np.random.default_rng(seed).permutation(1 + sessions.max())
            is_fitted = order[sessions] < 2 / 3 * len(order)
            fitted, tested = (
                [one for one, own in zip(answers, is_fitted, strict=True) if own == side]
                for side in (True, False)
            )
            promise = fit_promise(fitted, fitted, target, None)
            outcome = outcome_of(tested, promise)
            broken += outcome.wrong > target
            shares += [outcome.automated] if promise.is_kept else []
            named = sorted(
                (one for one in tested if not one.is_unknown), key=lambda one: -one.score
            )
            errors = np.cumsum([not one.is_right for one in named]) / np.arange(1, 1 + len(named))
            best.append(
                100 * (1 + np.flatnonzero(errors <= target / 100).max(initial=-1)) / len(tested)
            )
        yield (
            f"{target}%, {len(order)} sessions: refused {100 - len(shares) / 2:.1f}%, broken "
            f"{broken / 2:.1f}%, automated {np.mean(shares or [0]):.0f}% where certified, "
            f"{np.mean(best):.0f}% in hindsight"
        )


def stored_series(run, catalog, examples):
    """Return the training photos with their bursts, and the number of each one's series."""
    framing, source = (
        framing_of(run.results.typed_settings),
        open_source(run.results.typed_settings.data, "auto"),
    )
    rows = rows_of(decode_photos(source, catalog.train, framing)[0])
    bursts = stored_bursts(catalog.train, open_store(framing), rows)
    scored = ScoredPhotos(catalog.train, rows, *bursts)
    return scored, np.array(by_series(scored, examples).scored.bursts)


def by_series(scored, examples):
    """Return the outputs of `learn`'s cross-validation. A photo without a fold gets zeros."""
    rows = examples.features[:, 0]
    scored = scored.with_series((rows - rows.mean(0)) / (rows.std(0) + 1e-6), WIDEST_SERIES)
    folds = np.array(assign_folds(scored.photos, scored.bursts, "session").numbers)
    logits = np.zeros((len(rows), examples.classes))
    logits[folds >= 0] = cross_validated(examples, scored, folds, None).logits
    return ModelOutputs(scored, logits)


def misfiles(photos, runs, _):
    run = learned(photos, runs)
    catalog, examples_of = stored_examples(run)
    clean = examples_of(catalog.train)
    scored, series = stored_series(run, catalog, clean)
    whitening, means, _ = clean.fit.head.whitened
    offsets = (means - means.mean(0)) @ whitening
    offsets /= np.linalg.norm(offsets, axis=1, keepdims=True)
    nearest = (offsets @ offsets.T - 9 * np.eye(clean.classes)).argmax(1)

    def listed(labels):
        filed = zip(catalog.train, labels, strict=True)
        moved = [replace(one, class_name=catalog.classes[label]) for one, label in filed]
        examples = replace(clean, labels=labels)
        by_fold = by_series(scored._replace(photos=moved), examples).logits
        return [*likely_classes(logits_left_out(examples), by_fold, labels)]

    yield f"clean: {len(listed(clean.labels))} of {len(series)} photos are named"
    for unit, groups in (("photos", np.arange(len(series))), ("series", series)):
        sizes = np.bincount(groups)
        usable = np.flatnonzero(sizes == 1 if unit == "photos" else (sizes >= 3) & (sizes <= 12))
        for kind in ("at random", "into the nearest class") if len(usable) else ():
            figures = []
            for dice in map(np.random.default_rng, SEEDS):
                order, steps = dice.permutation(usable), dice.integers(1, clean.classes, len(sizes))
                count = 1 + np.searchsorted(sizes[order].cumsum(), round(0.03 * len(groups)))
                is_moved = np.isin(groups, order[:count])
                at_random = (clean.labels + steps[groups]) % clean.classes
                others = at_random if kind == "at random" else nearest[clean.labels]
                rows, moved = listed(np.where(is_moved, others, clean.labels)), is_moved.sum()
                figures.append([is_moved[rows[: 2 * moved]].sum() / moved, len(rows) / moved])
            found, length = np.mean(figures, 0)
            yield f"{unit} {kind}: {found:.0%} in twice as many rows, of {length:.1f} times"


def copies(photos, runs, _):
    run, originals = learned(photos, runs).folder, sorted(photos.glob("train/*/*"))
    seen = recil.evaluate(run, photos / "val").seen
    yield f"val: {len(seen)} are called copies {[*seen.items()][:3]}"
    originals = originals[3 :: len(originals) // 100]
    for name, change in CHANGES.items():
        with TemporaryDirectory() as folder:
            for number, path in enumerate(originals):
                (own := Path(folder, path.parent.name)).mkdir(exist_ok=True)
                change(Image.open(path).convert("RGB")).save(own / f"{number}.jpg", quality=90)
            yield f"{name}: {len(recil.evaluate(run, folder).seen) / len(originals):.0%}"


def intervals(photos, runs, _):
    run = learned(photos, runs)
    catalog, examples_of = stored_examples(run)
    whole, trials = examples_of(catalog.train), []
    (every, series), features = stored_series(run, catalog, whole), whole.features[:, 0]
    for dice in map(np.random.default_rng, range(40)):
        is_out = (dice.random(1 + series.max()) < 0.25)[series]
        scored = every.where(~is_out)
        if len({one.class_name for one in scored.photos}) < whole.classes:
            continue
        examples = examples_of(scored.photos)
        reported = accuracy_of(by_series(scored, examples).answers(catalog.classes))
        hits = examples.fit.head.logits(features[is_out]).argmax(1) == whole.labels[is_out]
        trials.append([*reported.interval, 100 * hits.mean()])
    low, high, held_out = np.transpose(trials)
    for name, truth in (("each trial's", held_out), ("their mean", held_out.mean())):
        yield f"covers {name}: {np.mean((low <= truth) & (truth <= high)):.0%} of {len(low)} trials"
    yield f"the mean interval is {low.mean():.1f} to {high.mean():.1f}"
    yield f"held out: {held_out.mean():.1f} ± {held_out.std():.1f}"


def unknown(photos, runs, foreign):
    whole, lacking = learned(photos, runs), learned(photos, runs, without_every=4)
    text = f"known: {recil.evaluate(whole.folder, photos / 'val').known_refused:.1f}% refused"
    others = recil.predict(whole.folder, *sorted(foreign.glob("*/*"))[::7])
    yield f"{text}; foreign: {np.mean([one.is_unknown for one in others]):.1%} of {len(others)}"
    card, metrics = recil.evaluate(lacking.folder, photos / "val"), lacking.results.tasks[0].metrics
    mean, low, high = (metrics[f"unknown/lookalikes_{one}"] for one in ("refused", "low", "high"))
    by_class = [
        100 * np.mean([one.is_unknown for one in card.unknown_answers if one.truth == name])
        for name in {one.truth for one in card.unknown_answers}
    ]
    yield (
        f"unlearned: {card.unknown_refused:.0f}% ({min(by_class):.0f} to {max(by_class):.0f}%), "
        f"estimated {mean:.0f}% ({low:.0f} to {high:.0f}%), which holds for "
        f"{sum(low <= one <= high for one in by_class)} of {len(by_class)} classes"
    )


def review(photos, runs, _):
    class_of = {path.read_bytes(): path.parent.name for path in photos.glob("val/*/*")}
    for without_every in (0, 4):
        with TemporaryDirectory() as folder:
            run = learned(photos, runs, without_every).folder
            recil.predict(run, photos / "val", review=folder, min_score=0.9)
            groups = [
                Counter(class_of[path.read_bytes()] for path in group.iterdir())
                for group in Path(folder).glob("group-*")
            ]
            single = len([*Path(folder).glob("others/*")])
        grouped, pure = sum(map(Counter.total, groups)), sum(max(one.values()) for one in groups)
        yield (
            f"{'without every fourth class' if without_every else 'all classes'}: {pure} of "
            f"{grouped} photos in {len(groups)} groups are of the main class, {single} stay single"
        )


if __name__ == "__main__":
    trials = {one.__name__: one for one in (promises, misfiles, copies, intervals, unknown, review)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trial", choices=trials)
    parser.add_argument("sets", type=Path, nargs="+")
    parser.add_argument("--runs", type=Path, required=True)
    parser.add_argument("--foreign", type=Path, help="class folders of unrelated photos")
    given = parser.parse_args()
    for photos in given.sets:
        for line in trials[given.trial](photos, given.runs, given.foreign):
            print(given.trial, photos.name, line, sep=" | ", flush=True)
