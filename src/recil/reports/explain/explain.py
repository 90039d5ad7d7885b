"""Shows what a run's last model looks at, and which classes it confuses."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from recil.config.commands import ExplainSettings
from recil.config.settings import ClassifierSettings, Settings, settings_of_kind
from recil.data.catalog import Catalog
from recil.data.decoding import Framing, decode
from recil.data.framing import framing_of
from recil.data.inputs import Inputs
from recil.data.layout import as_text
from recil.data.photo import Photo
from recil.data.pixel_cap import using_pixels
from recil.data.pixel_store import decode_photos, open_store, rows_of
from recil.data.sources import find_photos
from recil.data.survey import take_survey
from recil.errors import InputError, explaining_memory, reason_for, writing_to
from recil.logs import log
from recil.models.backbone import Classifier
from recil.models.heads import linear_head
from recil.models.layers import AllDepths
from recil.models.normalise import Normalise
from recil.reports.explain.activation import activation_map
from recil.reports.explain.explanation import (
    CONFUSIONS,
    MAPS,
    MISFILES,
    ActivationMap,
    Confusion,
    ExplainedPhoto,
    Explanation,
    confusions,
    telling_photos,
)
from recil.reports.explain.figures import draw_maps, draw_misfiles
from recil.reports.outputs import claim_for_output
from recil.reports.plot_style import save
from recil.reports.tables import write_csv
from recil.runs.answers import VALIDATION, Answer, load_answers
from recil.runs.folder import Run, default_folder, unique_name
from recil.runs.results import Misfile, TaskRecord
from recil.runs.split_file import read_split, source_of
from recil.runs.stored_run import changed_settings, stored_catalog
from recil.training.checkpoint import Checkpoint
from recil.training.device import choose_device, start_device
from recil.training.setup import Setup, stored_setup

_MOST_PHOTOS = 100


@using_pixels()
@explaining_memory()
def explain_run(run: Run, images: Sequence[str | Path], asked: ExplainSettings) -> Explanation:
    """Explain a run's last model on `images`, or else on its misclassified validation photos."""
    results = run.results
    if not results.tasks:
        raise InputError(f"{results.name} has not finished a task.", "Wait until it has.")
    last = results.tasks[-1]
    task = (last.is_deployable and results.deployed_task) or last
    settings = settings_of_kind(results.kind, changed_settings(run, asked))
    chosen = _decoded(find_photos(images), framing_of(settings))
    catalog = read_split(run, None if task is last else task.task)
    device = start_device(choose_device(settings.device))
    setup = stored_setup(run.initial_weights_file, Inputs(settings, catalog, {}), device)
    network = _network(setup, task, Checkpoint.load(run.checkpoint_file(task.task)))
    folder = asked.out or default_folder(unique_name("explain", results.name), "reports")
    claim_for_output(folder, [MAPS, CONFUSIONS, MISFILES])

    scored = _scored_photos(run, task, setup, network, is_optional=bool(chosen))
    truths, answers = [one.truth for one, _ in scored], [one.answer for one, _ in scored]
    telling = telling_photos(truths, answers, [one.score for one, _ in scored], asked.count)
    store = open_store(framing_of(settings))
    shown: list[tuple[str, NDArray[np.uint8], Answer | None]] = [
        (file, pixels, None) for file, pixels in chosen.items()
    ] or [(as_text(one.file), store.read(row), one) for one, row in (scored[at] for at in telling)]
    explanation = Explanation(
        f"{results.title}, task {task.task}" + (" (held back)" if task.held_back else ""),
        folder,
        [_explained(setup, network, *one) for one in shown],
        pairs := confusions(truths, answers),
        len(scored),
        task.misfiled or [],
    )
    with writing_to(folder):
        save(draw_maps(explanation), folder / MAPS)
        (folder / MISFILES).unlink(missing_ok=True)
        if misfiled := explanation.misfiled[: asked.count]:
            save(
                draw_misfiles(misfiled, _pixels_of(misfiled, run, catalog, settings)),
                folder / MISFILES,
            )
        write_csv(folder / CONFUSIONS, [pair._asdict() for pair in pairs], Confusion._fields)
    return explanation


def _network(setup: Setup, task: TaskRecord, checkpoint: Checkpoint) -> Classifier:
    """Return the model in fp32, which has gradients."""
    if isinstance(setup.settings, ClassifierSettings):
        features = AllDepths(setup.initial_backbone, task.recipe.get("pooling", "mean"))
        head = linear_head(features.width, sum(checkpoint.increments))
        head.load_state_dict(
            {name: checkpoint.state[f"head.{name}"] for name in ("weight", "bias")}
        )
        network = Classifier(features, head).to(setup.device)
    else:
        network = setup.restored_method(checkpoint).network
    _silence_retired(network, setup.catalog)
    return network.eval()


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


def _pixels_of(
    misfiled: Sequence[Misfile], run: Run, catalog: Catalog, settings: Settings
) -> dict[str, NDArray[np.uint8]]:
    """Return the misfiled photos and their nearest, as far as they are still in the data."""
    wanted = {file for one in misfiled for file in chain([one.file], *one.nearest.values())}
    photos, framing = (
        [one for one in catalog.photos if as_text(one.file) in wanted],
        framing_of(settings),
    )
    with suppress(InputError):
        stored, _ = decode_photos(source_of(run, settings), photos, framing)
        return {as_text(file): open_store(framing).read(one.row) for file, one in stored.items()}
    return {}


def _scored_photos(
    run: Run, task: TaskRecord, setup: Setup, network: Classifier, is_optional: bool
) -> list[tuple[Answer, int]]:
    """Return the task's answer for each validation photo that is left, with the photo's row."""
    settings, catalog = setup.settings, setup.catalog
    learned = {catalog.classes[label] for label in setup.answered_labels(task.task)}
    try:
        source = stored_catalog(run, settings).source
        survey = take_survey(replace(catalog, source=source), settings, 0)
        known = survey.known.train if catalog.is_cross_validated else survey.known.val
        photos = [photo for photo in known if photo.class_name in learned]
        if not (here := survey.here(photos)):
            raise InputError(
                f"{settings.data} has none of the run's validation photos.",
                "Give --data the folder where they are now, or name photos to explain.",
            )
    except InputError as error:
        if not is_optional:
            raise
        log.warning(f"no confused pairs are listed: {error.cause}")
        return []
    if gone := survey.gone(photos):
        log.warning(f"{len(gone):,} of the {len(photos):,} validation photos are gone")
    rows, store = (
        rows_of(decode_photos(source, here, framing_of(settings))[0]),
        open_store(framing_of(settings)),
    )
    stored = {
        (one.truth, one.digest): one
        for one in load_answers(run.answers_file(task.task), VALIDATION)
    }

    def answer_for(photo: Photo) -> Answer | None:
        if stored or catalog.is_cross_validated:
            return stored.get((photo.class_name, photo.digest))
        with torch.no_grad():
            score, label = (
                network(_image(setup, store.read(rows[photo.file]))).logits[0].softmax(0).max(0)
            )
        return Answer(photo.file, photo.class_name, catalog.classes[label], float(score), 0, None)

    return [
        (one._replace(file=photo.file), rows[photo.file])
        for photo in here
        if (one := answer_for(photo))
    ]


def _image(setup: Setup, pixels: NDArray[np.uint8]) -> torch.Tensor:
    normalise = Normalise(setup.initial_backbone.mean, setup.initial_backbone.std)
    return normalise(torch.tensor(pixels)[None]).to(setup.device)


def _explained(
    setup: Setup, network: Classifier, file: str, pixels: NDArray[np.uint8], scored: Answer | None
) -> ExplainedPhoto:
    """Map one photo's predicted class, and its true class if that differs, else the runner-up."""
    classes, images = setup.catalog.classes, _image(setup, pixels)
    with torch.no_grad():
        ranked = network(images).logits[0].argsort(descending=True).tolist()
    labels = dict(zip(("answer", "runner-up"), ranked, strict=False))
    if scored and not scored.is_right:
        labels = {"answer": classes.index(scored.answer), "truth": classes.index(scored.truth)}
    maps = {role: activation_map(network, images[0], label) for role, label in labels.items()}
    class_maps = [
        ActivationMap(role, classes[labels[role]], maps[role].weights.numpy()) for role in maps
    ]
    backbone = network.backbone
    weights = backbone.attention(images) if isinstance(backbone, AllDepths) else None
    attention = None if weights is None else weights[0].cpu().numpy()
    return ExplainedPhoto(file, pixels, class_maps, maps["answer"].technique, attention)
