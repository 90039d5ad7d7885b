"""Follows the model that a user names: a run's deployed one, or a bare `model.onnx`."""

import hashlib
import threading
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from recil.config.settings import PredictorSettings
from recil.config.validation import validate
from recil.errors import InputError, reason_for
from recil.files import absolute, fingerprint
from recil.host import release_freed_memory
from recil.inference.predictor import ModelPredictor
from recil.logs import log
from recil.models.onnx_runner import ONNX_RUNTIME, OPENVINO, Model
from recil.runs.folder import MODEL, RESULTS, STAGED_MODEL, Run
from recil.runs.results import TaskRecord
from recil.runs.tracking.lookup import download_model, find_folder
from recil.runs.versions import lost_model_error, model_of


class Predictor(ModelPredictor):
    """Classifies photos with a run's deployed model, and follows its updates and rollbacks.

        predictor = recil.Predictor("line1", min_score=0.6)
        predictor.predict("part.jpg").answer

    Threads may share one predictor.

    Args:
        run: A run's folder or MLflow id, or a `model.onnx`.
        top: How many classes a prediction lists.
        min_score: The score, from 0 to 1, below which the answer is "unsure". The model's own
            threshold from `max_error` applies in any case.
        threads: The threads for one prediction. One takes the least energy, and more shorten
            the wait.
        runtime: "onnxruntime", or "openvino" if that is installed.

    Raises:
        InputError: If an argument is invalid, or if `run` has no model that can be read.
    """

    def __init__(
        self,
        run: str | Path,
        *,
        top: int = 3,
        min_score: float = 0,
        threads: int = 1,
        runtime: str = ONNX_RUNTIME,
    ) -> None:
        given = {"top": top, "min_score": min_score, "threads": threads, "runtime": runtime}
        settings = validate(PredictorSettings, given)
        deployment = Deployment(find_model(run), settings.threads, settings.runtime)
        deployment.model()  # so that a wrong name fails here
        super().__init__(deployment.model, settings.top, settings.min_score)


def find_model(name: str | Path) -> Path:
    """Return the run's folder or the model's file. That is MLflow's copy if the folder is gone."""
    if Path(name).suffix == ".onnx":
        return absolute(name)
    try:
        folder = find_folder(name)
        if not (folder / MODEL).exists():
            Run.open(folder)  # raises if there is no run either
    except InputError as error:
        copy = download_model(name)
        if not copy:
            raise
        log.warning(f"{error.cause} Using the MLflow copy of its {MODEL}.")
        return copy
    return folder


class _ModelFile(NamedTuple):
    content: bytes | None  # None if there is no usable file
    warning: str | None = None  # what the user should know before relying on it


class Deployment:
    """The model at a path that `find_model` has returned. It is read again once it changes."""

    def __init__(self, place: Path, threads: int, runtime: str, workers: int = 1) -> None:
        if runtime == OPENVINO and not find_spec(OPENVINO):
            raise InputError("OpenVINO is not installed.", "Run: pip install openvino")
        self.place = place
        self.run: Run | None = None  # None for a bare file, or if the record cannot be read
        self._threads = threads
        self._runtime = runtime
        self._workers = workers
        self._is_bare_file = place.suffix == ".onnx" and not place.is_dir()
        self._lock = threading.Lock()
        self._loaded_fingerprints: list[object] = []
        self._loaded_digest = ""

    def model(self) -> Model:
        """Return the model that is deployed now. That is cheap while its files are unchanged."""
        with self._lock:
            while (fingerprints := self._fingerprints()) != self._loaded_fingerprints:
                file = self._read()
                # An update may write the files while they are read. Then they are read again.
                if self._fingerprints() == fingerprints:
                    self._load(file)
                    self._loaded_fingerprints = fingerprints
                del file
                release_freed_memory()  # loading takes several times what the model then needs
            return self._model

    def _fingerprints(self) -> list[object]:
        paths = [self.place] if self._is_bare_file else [self.place / RESULTS, self.place / MODEL]
        return [fingerprint(path) for path in paths]

    def _read(self) -> _ModelFile:
        if self._is_bare_file:
            return _ModelFile(_read_bytes(self.place))
        try:
            self.run = Run.open(self.place)
        except InputError as error:
            self.run = None
            return _ModelFile(_read_bytes(self.place / MODEL), f"{error.cause} Using its {MODEL}.")
        self.run.results.require_trained_by_recil()
        return _read_deployed_model(self.run)

    def _load(self, file: _ModelFile) -> None:
        if file.content is None and self.run and self.run.results.deployed_task:
            raise lost_model_error(self.run)
        digest = _sha256(file.content)
        if digest == self._loaded_digest:
            return

        try:
            self._model = Model(
                file.content or self.place, self._threads, self._runtime, self._workers
            )
        except Exception as error:  # ONNX Runtime's errors have no common base class
            if self.run and self.run.results.deployed_task:
                raise lost_model_error(self.run) from None
            raise InputError(
                f"{self.place} is not a model that recil exported: {reason_for(error)}",
                "Name a run that has finished a task, or a copy of its model.onnx.",
            ) from None
        self._loaded_digest = digest

        if file.warning:
            log.warning(file.warning)
        if not self._model.is_calibrated:
            log.warning(
                "the model is not calibrated: its scores rank classes but give no probabilities"
            )


def _read_deployed_model(run: Run) -> _ModelFile:
    """Read the first of the run's model files whose digest shows it to be the deployed one."""
    model_file = run.folder / MODEL
    deployed = run.results.deployed_task
    if deployed is None or "model" not in deployed.sha256:
        return _ModelFile(_read_bytes(model_file))

    def of_task(task: TaskRecord, content: bytes | None) -> _ModelFile:
        if task is run.results.tasks[-1]:
            return _ModelFile(content)
        return _ModelFile(content, f"the deployed model is task {task.task}'s, not the last task's")

    # The record is saved just before the staged model replaces `model.onnx`.
    content = _read_bytes(run.folder / STAGED_MODEL)
    if _sha256(content) == deployed.sha256["model"]:
        return of_task(deployed, content)

    # The user may have put another task's model there, which counts as a rollback.
    content = _read_bytes(model_file)
    digest = _sha256(content)
    for task in (deployed, *reversed(run.results.tasks)):
        if task.sha256.get("model") == digest:
            return of_task(task, content)

    if content := model_of(run, deployed):
        return _ModelFile(content, f"{model_file} is not the run's, so its copy is used")
    return _ModelFile(None)


def _read_bytes(path: Path) -> bytes | None:
    try:
        return path.read_bytes()
    except OSError:
        return None


def _sha256(content: bytes | None) -> str:
    return hashlib.sha256(content or b"").hexdigest()
