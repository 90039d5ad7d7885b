"""Lists the photos that wait for review, and those that were taught, in groups to label at once."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from datetime import datetime
from typing import Literal
from weakref import WeakKeyDictionary

from pydantic import BaseModel, Field

from recil.data.photo import Photo, by_class
from recil.data.taught import TaughtPhotos, is_taught
from recil.errors import InputError
from recil.files import fingerprint
from recil.inference.predictor import Prediction, PredictionDetails
from recil.models.onnx_runner import Model
from recil.runs.folder import TAUGHT
from recil.station.answer_log import WaitingAnswer
from recil.station.labelling import Labelling
from recil.station.parts import present_name
from recil.station.station import StationService

GroupKind = Literal["spot_check", "alike", "others", "misfiled", "taught", "unlearned"]

_MAX_LISTED_PHOTOS = 120
_CANDIDATES = 3


class PhotoGroup(BaseModel):
    kind: GroupKind
    likely: str | None = Field(default=None, description="the class that the model takes them for")
    candidates: list[str] = Field(default=[], description="the classes that they may show")
    filed_as: str | None = Field(default=None, description="the class that they have now")
    photos: list[str] = Field(description="names for /photo and /labels")


class Review:
    """What the page's Review and Teach screens list. It is thread-safe."""

    def __init__(self, station: StationService, labelling: Labelling) -> None:
        self._station = station
        self._labelling = labelling
        self._answers = station.answers
        self._taught = TaughtPhotos(station.folder / TAUGHT)
        # What each model makes of the waiting photos, by answer id.
        self._look_cache = WeakKeyDictionary[Model, dict[int, PredictionDetails]]()

    def waiting_groups(self) -> list[PhotoGroup]:
        """Return the spot checks, then the refused and doubted photos, then the misfiled ones."""
        waiting = self._answers.waiting(_MAX_LISTED_PHOTOS)
        spot_checks = [answer for answer in waiting if answer.reason == "spot_check"]
        uncertain = [answer for answer in waiting if answer.reason != "spot_check"]
        return [
            *self._spot_check_groups(spot_checks),
            *self._similar_photo_groups(uncertain),
            *self._misfile_groups(),
        ]

    def taught_groups(self) -> list[PhotoGroup]:
        """Return the taught photos by class, first those that the deployed model lacks."""
        newest_first = self._taught.photos()[::-1]
        unlearned_files = self._unlearned_files()
        unlearned = [photo for photo in newest_first if photo.file in unlearned_files]
        learned = [photo for photo in newest_first if photo.file not in unlearned_files]
        return self._class_groups("unlearned", unlearned) + self._class_groups("taught", learned)

    def count_unlearned(self) -> int:
        """Count the photos that were taught, moved or removed since the deployed model's task."""
        # A photo that was moved is listed under both classes, with the same file name.
        file_names = {file.rpartition("/")[2] for file in self._unlearned_files()}
        return len(file_names)

    # Grouping

    def _spot_check_groups(self, spot_checks: Sequence[WaitingAnswer]) -> list[PhotoGroup]:
        """Group spot checks by their answer, and discard those of retired classes."""
        retired = self._station.catalog().retired
        photos_by_class = defaultdict(list)
        for check in spot_checks:
            class_name = present_name(self._station, check.answer)
            if class_name in retired:  # to confirm a retired part would restore it
                self._answers.decide(check.id, decision=None)
            else:
                photos_by_class[class_name].append(str(check.id))
        return [
            PhotoGroup(kind="spot_check", likely=class_name, photos=photos)
            for class_name, photos in photos_by_class.items()
        ]

    def _similar_photo_groups(self, waiting: Sequence[WaitingAnswer]) -> list[PhotoGroup]:
        """Cluster photos by their features, the largest cluster first and the loners last."""
        from recil.data.series import grouped_for_review  # keeps SciPy out of an idle station

        looks = self._classify_again(waiting)
        features = {
            answer_id: look.verdict.features for answer_id, look in looks.items() if look.verdict
        }
        clusters = grouped_for_review(list(features), list(features.values()))

        groups = []
        loners = []
        for answer_ids in sorted(clusters, key=len)[::-1]:
            photos = [str(answer_id) for answer_id in answer_ids]
            if len(photos) == 1:
                loners += photos
            else:
                predictions = [looks[answer_id].prediction for answer_id in answer_ids]
                likely = self._majority_class(predictions)
                candidates = self._candidates(predictions)
                groups.append(
                    PhotoGroup(kind="alike", likely=likely, candidates=candidates, photos=photos)
                )
        if loners:
            groups.append(PhotoGroup(kind="others", photos=loners))
        return groups

    def _classify_again(self, waiting: Sequence[WaitingAnswer]) -> dict[int, PredictionDetails]:
        """Run the deployed model on the waiting photos that it has not seen in review yet."""
        model = self._station.current().model
        cached = self._look_cache.get(model, {})
        looks = {}
        for answer in waiting:
            if answer.id in cached:
                looks[answer.id] = cached[answer.id]
            elif views := self._answers.photos(answer.id):
                look = self._station.workers.submit(self._station.look, model, views).result()
                looks[answer.id] = look._replace(decoded=None)  # cache no pixels
        self._look_cache[model] = looks
        return looks

    def _majority_class(self, predictions: Sequence[Prediction]) -> str | None:
        """Return the class that is predicted most often, or None if all photos are unknown."""
        if all(prediction.is_unknown for prediction in predictions):
            return None
        votes = Counter(prediction.top[0].name for prediction in predictions)
        winner, _ = votes.most_common(1)[0]
        return present_name(self._station, winner)

    def _candidates(self, predictions: Sequence[Prediction]) -> list[str]:
        scores: dict[str, float] = defaultdict(float)
        for prediction in predictions:
            for guess in prediction.top:
                scores[present_name(self._station, guess.name)] += guess.score
        return sorted(scores, key=lambda name: -scores[name])[:_CANDIDATES]

    def _misfile_groups(self) -> list[PhotoGroup]:
        photos_by_classes = defaultdict(list)
        for misfile in self._labelling.open_misfiles()[:_MAX_LISTED_PHOTOS]:
            photos_by_classes[misfile.class_name, misfile.likely_class].append(misfile.file)
        return [
            PhotoGroup(kind="misfiled", filed_as=filed_as, likely=likely, photos=photos)
            for (filed_as, likely), photos in photos_by_classes.items()
        ]

    def _class_groups(self, kind: GroupKind, photos: Sequence[Photo]) -> list[PhotoGroup]:
        groups = []
        for class_name, members in sorted(by_class(photos).items()):
            files = [photo.file for photo in members]
            filed_as = present_name(self._station, class_name)
            groups.append(PhotoGroup(kind=kind, filed_as=filed_as, photos=files))
        return groups

    # What the deployed model has not learned

    def _unlearned_files(self) -> set[str]:
        """Return the files that were taught, moved or removed since the deployed model's task."""
        current = self._station.current()
        try:
            catalog = self._station.catalog(current.task)
        except InputError:
            catalog = self._station.catalog()
        learned = {
            photo.file for photo in catalog.photos if photo.class_name not in catalog.retired
        }

        # The photos of a retired class count only if they came later, which restores the class.
        latest = self._station.catalog()
        last_task_started = current.run.results.tasks[-1].started
        to_learn = set()
        for photo in self._taught.photos():
            is_retired = latest.current_name(photo.class_name) in latest.retired
            if not is_retired or self._has_changed_since(photo, last_task_started):
                to_learn.add(photo.file)

        return {file for file in learned ^ to_learn if is_taught(file)}

    def _has_changed_since(self, photo: Photo, time: datetime) -> bool:
        file_state = fingerprint(self._taught.path(photo.file))
        if not file_state:
            return False
        changed_ns = file_state[-1]
        return changed_ns > time.timestamp() * 1e9
