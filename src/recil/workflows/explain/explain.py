"""Shows what a run's last model looks at, and which classes it confuses."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from recil.config.settings import Settings
from recil.data.catalog import Catalog
from recil.data.decoding import Framing, decode
from recil.data.demo import DemoSource
from recil.data.framing import framing_of
from recil.data.ingestion import rows_of
from recil.data.layout import as_text
from recil.data.pixel_cap import using_pixels
from recil.data.sources import find_photos
from recil.data.survey import take_survey
from recil.experiment import stored_run
from recil.experiment.reader import Reader
from recil.experiment.rebuild import deployed_reader
from recil.experiment.setup import Setup
from recil.experiment.stored_setup import stored_setup
from recil.models.backbone import Classifier
from recil.models.normalise import Normalise
from recil.runs.checkpoint import Checkpoint
from recil.runs.folder import Run
from recil.runs.naming import default_folder, unique_name
from recil.runs.split_file import load_split
from recil.runs.tracking.lookup import find_run
from recil.support.errors import InputError, reason_for, writing_to
from recil.support.logs import log
from recil.support.outputs import claim_for_output
from recil.support.plot_style import save
from recil.support.tables import write_csv
from recil.support.validation import validate
from recil.training.device import choose_device, explaining_memory, start_device
from recil.workflows.explain.activation import activation_map
from recil.workflows.explain.explanation import (
    CONFUSIONS,
    MAPS,
    ActivationMap,
    Confusion,
    ExplainedPhoto,
    Explanation,
    confusions,
    telling_photos,
)
from recil.workflows.explain.figures import draw_maps
from recil.workflows.explain.settings import ExplainSettings

_MOST_PHOTOS = 100


@using_pixels()
@explaining_memory()
def explain_run(
    name: str | Path, images: Sequence[str | Path], asked: ExplainSettings
) -> Explanation:
    """Explain a run's last model on `images`, or else on its misclassified validation photos."""
    run = find_run(name)
    results = run.results
    if not results.checkpoint:
        raise InputError(f"{results.name} has not finished a task.", "Wait until it has.")
    settings = validate(Settings, stored_run.changed_settings(run, asked))
    chosen = _decoded(find_photos(images), framing_of(settings))
    catalog, rows = _validation_photos(run, settings, is_optional=bool(chosen))
    setup = stored_setup(run, settings, start_device(choose_device(settings.device)), catalog, rows)
    checkpoint, last = Checkpoint.load(run.folder / results.checkpoint), results.tasks[-1]
    network = setup.restored_method(checkpoint).network.eval()  # in fp32, which has gradients
    _silence_retired(network, catalog)
    folder = asked.out or default_folder(unique_name("explain", results.name), "reports")
    claim_for_output(folder, [MAPS, CONFUSIONS])

    reader, answered = deployed_reader(setup, checkpoint, last), _answered_labels(run, catalog)
    pairs, mistakes = _validate(setup, reader, answered, asked.count) if catalog.val else ([], [])
    shown = [(file, pixels, None) for file, pixels in chosen.items()] or mistakes
    explanation = Explanation(
        f"{results.title}, task {last.task}" + (" (held back)" if last.held_back else ""),
        folder,
        [_explained(setup, network, *one) for one in shown],
        pairs,
        len(catalog.val),
    )
    with writing_to(folder):
        save(draw_maps(explanation), folder / MAPS)
        write_csv(folder / CONFUSIONS, [pair._asdict() for pair in pairs], Confusion._fields)
    return explanation


def _answered_labels(run: Run, catalog: Catalog) -> list[int]:
    return catalog.answered_labels(sum(catalog.increments[: len(run.results.tasks)]))


def _silence_retired(network: Classifier, catalog: Catalog) -> None:
    """Give retired classes the lowest logit, as the deployed model never answers them."""
    if retired := [label for label, name in enumerate(catalog.classes) if name in catalog.retired]:

        def lowered(_: object, __: object, logits: torch.Tensor) -> torch.Tensor:
            is_retired = torch.isin(torch.arange(logits.shape[1]), torch.tensor(retired)).to(
                logits.device
            )
            lowest = logits.masked_fill(is_retired, torch.inf).amin(1, keepdim=True)
            return torch.where(is_retired, lowest.detach() - 1, logits)

        network.head.register_forward_hook(lowered)


def _decoded(paths: Sequence[Path], framing: Framing) -> dict[str, NDArray[np.uint8]]:
    if len(paths) > _MOST_PHOTOS:
        raise InputError(
            f"{len(paths):,} photos do not fit into one picture.", f"Name at most {_MOST_PHOTOS}."
        )
    pixels = {}
    for path in paths:
        try:
            with path.open("rb") as file:
                pixels[as_text(str(path))] = np.array(decode(file, framing).square)
        except Exception as error:  # each image decoder raises its own error types
            raise InputError(f"Cannot read {path}: {reason_for(error)}.", "Leave it out.") from None
    return pixels


def _validation_photos(
    run: Run, settings: Settings, is_optional: bool
) -> tuple[Catalog, dict[str, int]]:
    """Return a catalog of the learned classes' remaining validation photos, and their rows.

    The rows are those of the pixel store. If no photo remains and `is_optional` is set, warn and
    return a catalog without validation photos.
    """
    try:
        survey = take_survey(stored_run.stored_catalog(run, settings), settings, 0)
        known = survey.known
        learned = {known.classes[label] for label in _answered_labels(run, known)}
        val = [photo for photo in survey.known.val if photo.class_name in learned]
        if not survey.here(val):
            raise InputError(
                f"{settings.data} has none of the run's validation photos.",
                "Give --data the folder where they are now, or name photos to explain.",
            )
    except InputError as error:
        if not is_optional:
            raise
        log.warning(f"no confused pairs are listed: {error.cause}")
        return replace(load_split(run, DemoSource()), val=[]), {}  # the source is never read
    if gone := survey.gone(val):
        log.warning(f"{len(gone):,} of the {len(val):,} validation photos are gone")
    rows = rows_of(survey.verified(settings).stored)
    return replace(survey.known, val=survey.here(val)), rows


def _validate(
    setup: Setup, reader: Reader, answered: list[int], count: int
) -> tuple[list[Confusion], list[tuple[str, NDArray[np.uint8], str]]]:
    """Return the confused pairs, and the file, pixels and true class of each photo to show."""
    photos, (_, loader) = setup.catalog.val, setup.loaders()
    logits = reader.read(loader, torch.arange(len(photos))).logits[:, answered]
    truths = [photo.class_name for photo in photos]
    answers = [setup.catalog.classes[answered[place]] for place in logits.argmax(1).tolist()]
    shown = telling_photos(truths, answers, logits.softmax(1).amax(1).tolist(), count)
    pixels = loader.pixels(torch.tensor(shown)).numpy()
    return confusions(truths, answers), [
        (as_text(photos[index].file), one, truths[index])
        for index, one in zip(shown, pixels, strict=True)
    ]


def _explained(
    setup: Setup, network: Classifier, file: str, pixels: NDArray[np.uint8], truth: str | None
) -> ExplainedPhoto:
    """Map one photo's predicted class, and its true class if that differs, else the runner-up."""
    classes, backbone = setup.catalog.classes, network.backbone
    images = Normalise(backbone.mean, backbone.std)(torch.from_numpy(pixels)[None]).to(setup.device)
    with torch.no_grad():
        ranked = network(images).logits[0].argsort(descending=True).tolist()
    labels = dict(zip(("answer", "runner-up"), ranked, strict=False))
    if truth not in (None, classes[ranked[0]]):
        labels = {"answer": ranked[0], "truth": classes.index(truth or "")}
    maps = {role: activation_map(network, images[0], label) for role, label in labels.items()}
    class_maps = [
        ActivationMap(role, classes[labels[role]], maps[role].weights.numpy()) for role in maps
    ]
    return ExplainedPhoto(file, pixels, class_maps, maps["answer"].technique)
