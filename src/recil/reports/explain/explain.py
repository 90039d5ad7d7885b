"""Runs `recil explain`: it restores a run's last model, maps some photos, and writes the files."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from recil.config.commands import ExplainSettings
from recil.config.settings import ClassifierSettings, settings_of_kind
from recil.data.catalog import Catalog
from recil.data.decoding import Framing, decode
from recil.data.framing import framing_of
from recil.data.inputs import Inputs
from recil.data.layout import as_text
from recil.data.photo import Photo
from recil.data.pixel_cap import using_pixels
from recil.data.pixel_store import decode_photos, open_store, rows_of
from recil.data.source import Source
from recil.data.source_lookup import find_photos
from recil.data.survey import take_survey
from recil.errors import InputError, explaining_memory, reason_for, writing_to
from recil.logs import log
from recil.models.all_depths import AllDepths
from recil.models.backbone import Classifier
from recil.models.discriminant import DiscriminantSolution
from recil.models.heads import linear_head
from recil.models.merged_labels import class_logits
from recil.models.normalise import Normalise
from recil.models.onnx_runner import Model
from recil.reports.explain.activation import activation_map
from recil.reports.explain.explanation import (
    CONFUSIONS_FILE,
    MAPS_FILE,
    MISFILES_FILE,
    ActivationMap,
    Confusion,
    ExplainedPhoto,
    Explanation,
    choose_photos_to_show,
    find_confusions,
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
from recil.runs.versions import model_of, require_checkpoint_of
from recil.training.checkpoint import Checkpoint
from recil.training.device import choose_device, start_device
from recil.training.setup import ExperimentSetup, stored_setup

_MAX_PHOTOS = 100

PixelsByFile = dict[str, NDArray[np.uint8]]
# Gives the head of a classifier's task, from the widths of its features' parts.
SolutionOf = Callable[[Run, TaskRecord, list[int]], DiscriminantSolution]


class _ValidationPhoto(NamedTuple):
    result: Answer  # its true class, and what the model has answered
    row: int  # in the pixel store


@using_pixels()
@explaining_memory()
def explain_run(
    run: Run, images: Sequence[str | Path], options: ExplainSettings, solution_of: SolutionOf
) -> Explanation:
    """Explain a run's last model on `images`, or else on its misclassified validation photos."""
    task = _task_to_explain(run)
    settings = settings_of_kind(run.results.kind, changed_settings(run, options))
    given_photos = _decode_given_photos(find_photos(images), framing_of(settings))

    is_last_task = task is run.results.tasks[-1]
    catalog = read_split(run, None if is_last_task else task.task)
    device = start_device(choose_device(settings.device))
    inputs = Inputs(settings, catalog, rows={}, joint_tasks=run.results.joint_tasks)
    setup = stored_setup(run.initial_weights_file, inputs, device)
    network = _restore_network(run, setup, task, solution_of)

    folder = options.out or default_folder(unique_name("explain", run.results.name), "reports")
    claim_for_output(folder, [MAPS_FILE, CONFUSIONS_FILE, MISFILES_FILE])

    validation = _score_validation(run, task, setup, network, is_optional=bool(given_photos))
    truths = [photo.result.truth for photo in validation]
    answers = [photo.result.answer for photo in validation]
    if given_photos:
        photos = _explain_given(setup, network, given_photos, model_of(run, task))
    else:
        scores = [photo.result.score for photo in validation]
        chosen = choose_photos_to_show(truths, answers, scores, options.count)
        photos = _explain_validation(setup, network, [validation[index] for index in chosen])

    title = f"{run.results.title}, task {task.task}"
    if task.held_back:
        title += " (held back)"
    explanation = Explanation(
        title=title,
        folder=folder,
        photos=photos,
        confusions=find_confusions(truths, answers),
        validation_photos=len(validation),
        misfiled=task.misfiled or [],
    )
    _write_files(explanation, run, setup, max_misfiles=options.count)
    return explanation


def _task_to_explain(run: Run) -> TaskRecord:
    """Return the deployed task, or the last one if that was held back."""
    results = run.results
    if not results.tasks:
        raise InputError(f"{results.name} has not finished a task.", "Wait until it has.")
    last_task = results.tasks[-1]
    if last_task.is_deployable and results.deployed_task:
        return results.deployed_task
    return last_task


def _decode_given_photos(paths: Sequence[Path], framing: Framing) -> PixelsByFile:
    if len(paths) > _MAX_PHOTOS:
        raise InputError(
            f"{len(paths):,} photos do not fit into one picture.", f"Name at most {_MAX_PHOTOS}."
        )
    pixels = {}
    for path in paths:
        try:
            with path.open("rb") as file:
                pixels[as_text(str(path))] = np.array(decode(file, framing).square)
        except Exception as error:  # each image decoder raises its own error types
            raise InputError(f"Cannot read {path}: {reason_for(error)}.", "Leave it out.") from None
    return pixels


def _restore_network(
    run: Run, setup: ExperimentSetup, task: TaskRecord, solution_of: SolutionOf
) -> Classifier:
    """Return the task's model as a torch network in fp32, since the maps need gradients.

    Of a classifier with a second opinion, that is the first network.
    """
    if isinstance(setup.settings, ClassifierSettings):
        backbone = AllDepths(setup.initial_backbone, task.recipe.get("pooling", "mean"))
        require_checkpoint_of(run, task)
        solution = solution_of(run, task, backbone.part_widths)
        head = linear_head(backbone.width, len(solution.weight))
        head.load_state_dict(
            {"weight": torch.tensor(solution.weight), "bias": torch.tensor(solution.bias)}
        )
        network = Classifier(backbone, head).to(setup.device)
    else:
        network = setup.restored_method(Checkpoint.load(run.checkpoint_file(task.task))).network
    if setup.catalog.contexts:
        labels_by_class = setup.method_labels_by_class(task.task)
        network.head.register_forward_hook(
            lambda _, __, logits: class_logits(logits, labels_by_class)
        )
    _mask_retired_classes(network, setup.catalog)
    return network.eval()


def _mask_retired_classes(network: Classifier, catalog: Catalog) -> None:
    """Give retired classes the lowest logit, as the deployed model never answers them."""
    retired = [label for label, name in enumerate(catalog.classes) if name in catalog.retired]
    if not retired:
        return

    def lower_retired_logits(head: object, inputs: object, logits: torch.Tensor) -> torch.Tensor:
        labels = torch.arange(logits.shape[1])
        is_retired = torch.isin(labels, torch.tensor(retired)).to(logits.device)
        lowest_other = logits.masked_fill(is_retired, torch.inf).amin(dim=1, keepdim=True)
        return torch.where(is_retired, lowest_other.detach() - 1, logits)

    network.head.register_forward_hook(lower_retired_logits)


def _score_validation(
    run: Run, task: TaskRecord, setup: ExperimentSetup, network: Classifier, is_optional: bool
) -> list[_ValidationPhoto]:
    """Return the validation photos that are still in the data, with the task's answers.

    If none can be found and they are optional, only warn.
    """
    try:
        source, photos = _find_validation_photos(run, task, setup)
    except InputError as error:
        if not is_optional:
            raise
        log.warning(f"no confused pairs are listed: {error.cause}")
        return []

    framing = framing_of(setup.settings)
    decoded, _ = decode_photos(source, photos, framing)
    rows = rows_of(decoded)
    store = open_store(framing)

    # Photos are matched by their pixels, since their files may have been renamed.
    stored_answers = {
        (answer.truth, answer.digest): answer
        for answer in load_answers(run.answers_file(task.task), VALIDATION)
    }
    # The final model of a cross-validated run has learned these photos, so it cannot score them.
    must_classify = not stored_answers and not setup.catalog.is_cross_validated

    validation = []
    for photo in photos:
        if must_classify:
            answer = _classify(setup, network, photo, store.read(rows[photo.file]))
            validation.append(_ValidationPhoto(answer, rows[photo.file]))
        elif stored := stored_answers.get((photo.class_name, photo.digest)):
            validation.append(_ValidationPhoto(stored._replace(file=photo.file), rows[photo.file]))
    return validation


def _find_validation_photos(
    run: Run, task: TaskRecord, setup: ExperimentSetup
) -> tuple[Source, list[Photo]]:
    """Return the run's data, and the task's validation photos that it still has."""
    catalog = setup.catalog
    source = stored_catalog(run, setup.settings).source
    survey = take_survey(replace(catalog, source=source), setup.settings, 0)

    learned_classes = {catalog.classes[label] for label in setup.answered_labels(task.task)}
    held_out = survey.known.train if catalog.is_cross_validated else survey.known.val
    photos = [photo for photo in held_out if photo.class_name in learned_classes]

    present = survey.here(photos)
    if not present:
        raise InputError(
            f"{setup.settings.data} has none of the run's validation photos.",
            "Give --data the folder where they are now, or name photos to explain.",
        )
    if gone := survey.gone(photos):
        log.warning(f"{len(gone):,} of the {len(photos):,} validation photos are gone")
    return source, present


@torch.no_grad()
def _classify(
    setup: ExperimentSetup, network: Classifier, photo: Photo, pixels: NDArray[np.uint8]
) -> Answer:
    logits = network(_as_batch(setup, pixels)).logits[0]
    score, label = logits.softmax(dim=0).max(dim=0)
    return Answer(
        file=photo.file,
        truth=photo.class_name,
        answer=setup.catalog.classes[label],
        score=float(score),
        burst=0,
        digest=None,
    )


def _as_batch(setup: ExperimentSetup, pixels: NDArray[np.uint8]) -> torch.Tensor:
    """Return one photo as a normalised batch on the network's device."""
    normalise = Normalise(setup.initial_backbone.mean, setup.initial_backbone.std)
    return normalise(torch.tensor(pixels)[None]).to(setup.device)


def _explain_given(
    setup: ExperimentSetup, network: Classifier, photos: PixelsByFile, exported: bytes | None
) -> list[ExplainedPhoto]:
    """Explain the answers of the exported model, which a second opinion may have changed."""
    model = Model(exported) if exported else None
    classes = setup.catalog.classes
    explained = []
    for file, pixels in photos.items():
        ranking = None
        if model:
            best_two = np.argsort(-model.logits(pixels), kind="stable")[:2]
            ranking = [classes.index(model.classes[label]) for label in best_two]
        explained.append(_explain_photo(setup, network, file, pixels, ranking=ranking))
    return explained


def _explain_validation(
    setup: ExperimentSetup, network: Classifier, photos: Sequence[_ValidationPhoto]
) -> list[ExplainedPhoto]:
    store = open_store(framing_of(setup.settings))
    return [
        _explain_photo(setup, network, as_text(result.file), store.read(row), result)
        for result, row in photos
    ]


def _explain_photo(
    setup: ExperimentSetup,
    network: Classifier,
    file: str,
    pixels: NDArray[np.uint8],
    result: Answer | None = None,
    ranking: Sequence[int] | None = None,
) -> ExplainedPhoto:
    """Map a photo's predicted class, and its true class if that differs, or else the runner-up."""
    classes = setup.catalog.classes
    batch = _as_batch(setup, pixels)
    if result and not result.is_right:
        labels = {"answer": classes.index(result.answer), "truth": classes.index(result.truth)}
    else:
        with torch.no_grad():
            ranking = ranking or network(batch).logits[0].argsort(descending=True).tolist()
        if result:
            answer = classes.index(result.answer)
            ranking = [answer, *(label for label in ranking if label != answer)]
        labels = dict(zip(["answer", "runner-up"], ranking, strict=False))

    activations = {role: activation_map(network, batch[0], label) for role, label in labels.items()}
    maps = [
        ActivationMap(role, classes[labels[role]], activation.weights.numpy())
        for role, activation in activations.items()
    ]
    return ExplainedPhoto(
        file=file,
        pixels=pixels,
        maps=maps,
        technique=activations["answer"].technique,
        attention=_pooling_weights(network, batch),
    )


def _pooling_weights(network: Classifier, batch: torch.Tensor) -> NDArray[np.float32] | None:
    """Return each pixel's weight in the pooled features, or None if all count the same."""
    if not isinstance(network.backbone, AllDepths):
        return None
    weights = network.backbone.attention(batch)
    return None if weights is None else weights[0].cpu().numpy()


def _write_files(
    explanation: Explanation, run: Run, setup: ExperimentSetup, max_misfiles: int
) -> None:
    folder = explanation.folder
    with writing_to(folder):
        save(draw_maps(explanation), folder / MAPS_FILE)

        (folder / MISFILES_FILE).unlink(missing_ok=True)  # that of an earlier call
        misfiled = explanation.misfiled[:max_misfiles]
        if misfiled:
            pixels = _read_misfile_photos(misfiled, run, setup)
            save(draw_misfiles(misfiled, pixels), folder / MISFILES_FILE)

        rows = [pair._asdict() for pair in explanation.confusions]
        write_csv(folder / CONFUSIONS_FILE, rows, Confusion._fields)


def _read_misfile_photos(
    misfiled: Sequence[Misfile], run: Run, setup: ExperimentSetup
) -> PixelsByFile:
    """Return the misfiled photos and their nearest neighbours, if they are still in the data."""
    files = set()
    for misfile in misfiled:
        files.add(misfile.file)
        for neighbours in misfile.nearest.values():
            files.update(neighbours)
    photos = [photo for photo in setup.catalog.photos if as_text(photo.file) in files]

    framing = framing_of(setup.settings)
    try:
        decoded, _ = decode_photos(source_of(run, setup.settings), photos, framing)
        store = open_store(framing)
        return {as_text(file): store.read(row) for file, row in rows_of(decoded).items()}
    except InputError:  # the data is gone
        return {}
