"""Follows the model that a user names: a run's deployed one, or a bare `model.onnx`."""

import hashlib
import threading
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from recil.config.settings import PredictorSettings
from recil.config.validation import validate
from recil.errors import InputError, reason_for
from recil.files import absolute, fingerprint
from recil.inference.predictor import ModelPredictor
from recil.logs import log
from recil.models.onnx_runner import ONNX_RUNTIME, OPENVINO, Model
from recil.runs.folder import MODEL, RESULTS, STAGED_MODEL, Run
from recil.runs.tracking.lookup import download_model, find_folder
from recil.runs.versions import lost_model_error


class Predictor(ModelPredictor):
    """Classifies photos with a run's deployed model, and follows its updates and rollbacks.

        predictor = recil.Predictor("line1", min_score=0.6)
        predictor.predict("part.jpg").answer

    `run` is a run's folder or MLflow id, or a `model.onnx`. The options are those of `predict`.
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
        if not ((folder := find_folder(name)) / MODEL).exists():
            Run.open(folder)
    except InputError as error:
        if not (copy := download_model(name)):
            raise
        log.warning(f"{error.cause} Using the MLflow copy of its {MODEL}.")
        return copy
    return folder


class Deployment:
    """The model at a place that `find_model` has returned. It is read again once it changes."""

    def __init__(self, place: Path, threads: int, runtime: str, workers: int = 1) -> None:
        if runtime == OPENVINO and not find_spec(OPENVINO):
            raise InputError("OpenVINO is not installed.", "Run: pip install openvino")
        self.place, self._running = place, (threads, runtime, workers)
        self.run: Run | None = None  # None for a bare file, or if the record cannot be read
        self._is_bare, self._lock = place.suffix == ".onnx" and not place.is_dir(), threading.Lock()
        self._seen: object = None
        self._digest = ""

    def model(self) -> Model:
        with self._lock:
            # An update may go on while the files are read, so they count only if they have stayed.
            while (state := self._state()) != self._seen:
                content, doubt = self._read()
                if self._state() == state:
                    self._open(content, doubt)
                    self._seen = state
            return self._model

    def _state(self) -> object:
        files = [self.place] if self._is_bare else [self.place / RESULTS, self.place / MODEL]
        return list(map(fingerprint, files))

    def _read(self) -> tuple[bytes | None, str | None]:
        """Return the deployed model's contents, and what the user should know of it."""
        if self._is_bare:
            return _content(self.place), None
        try:
            self.run = run = Run.open(self.place)
        except InputError as error:
            self.run = None
            return _content(self.place / MODEL), f"{error.cause} Using its {MODEL}."
        tasks, deployed = run.results.tasks, run.results.deployed_task
        if deployed is None or "model" not in deployed.sha256:
            return _content(self.place / MODEL), None
        by_digest = {task.sha256.get("model"): task for task in (*tasks, deployed)}
        for path in (self.place / STAGED_MODEL, self.place / MODEL, run.model_file(deployed.task)):
            task = by_digest.get(_sha256(content := _content(path)))
            if task is deployed or (task and path.name == MODEL):
                if path == run.model_file(deployed.task):
                    return content, f"{self.place / MODEL} is not the run's, so its copy is used"
                doubt = f"the deployed model is task {task.task}'s, not the last task's"
                return content, None if task is tasks[-1] else doubt
        return None, None

    def _open(self, content: bytes | None, doubt: str | None) -> None:
        if content is None and self.run and self.run.results.deployed_task:
            raise lost_model_error(self.run)
        if (digest := _sha256(content)) == self._digest:
            return
        try:
            self._model, self._digest = Model(content or self.place, *self._running), digest
        except Exception as error:  # ONNX Runtime's errors have no common base class
            if self.run and self.run.results.deployed_task:
                raise lost_model_error(self.run) from None
            raise InputError(
                f"{self.place} is not a model that recil exported: {reason_for(error)}",
                "Name a run that has finished a task, or a copy of its model.onnx.",
            ) from None
        if doubt:
            log.warning(doubt)
        if not self._model.is_calibrated:
            log.warning(
                "the model is not calibrated: its scores rank classes but give no probabilities"
            )


def _content(path: Path) -> bytes | None:
    with suppress(OSError):
        return path.read_bytes()
    return None


def _sha256(content: bytes | None) -> str:
    return hashlib.sha256(content or b"").hexdigest()
