"""What keeps a catalogue of many classes within memory, time and disk."""

import tracemalloc
from unittest.mock import patch

import numpy as np
import pytest

import recil
from recil.classifier.cascade import Weighing
from recil.classifier.fit import TrainingExamples, logits_left_out
from recil.classifier.held_out import HeldOut
from recil.classifier.misfiles import rivals_left_out
from recil.data.photo import Photo
from recil.inference.scored_photos import ModelOutputs, ScoredPhotos
from recil.models.rows import sample_of_rows
from tests.support.runs import small_learn
from tests.support.station import DATA, RUN, shoot, start_classifier, update


def test_no_step_holds_a_score_for_each_photo_and_class():
    classes = 2000
    labels = np.arange(classes).repeat(10)
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(classes, 1, 24))[labels] + rng.normal(0, 0.1, (len(labels), 1, 24))
    examples = TrainingExamples(rows.astype(np.float32), labels, classes, [24], shrinkage=0.1)
    photos = [Photo(str(index), str(label), None, "train") for index, label in enumerate(labels)]
    scored = ScoredPhotos(photos, {}, range(len(photos)))

    tracemalloc.start()
    try:
        held_out = HeldOut.cross_validated([examples], np.arange(len(labels)) % 5)
        held_out.outcomes(Weighing(), labels)
        held_out.novelty_if_unlearned(Weighing(), labels)
        rivals_left_out(logits_left_out(examples), labels)
        outputs = ModelOutputs(scored, held_out.logits(Weighing()))
        accuracy = outputs.accuracy([str(label) for label in range(classes)])
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert accuracy == 100
    assert peak_bytes < len(labels) * classes * 4 / 3


def test_a_new_class_leaves_the_other_classes_features_where_they_are(monkeypatch):
    monkeypatch.setattr("recil.classifier.checkpoint._CLASSES_PER_FILE", 1)
    start_classifier(effort="low")
    shared = RUN / "checkpoints/shared"
    before = set(shared.iterdir())
    shoot("d", range(10))
    update()
    with_features = [
        path for path in set(shared.iterdir()) - before if b"learned." in path.read_bytes()
    ]
    assert [b"learned.3" in path.read_bytes() for path in with_features] == [True]


def test_a_deleted_photos_features_go_with_the_last_task_that_had_them():
    start_classifier(effort="low", keep_models=1)
    shared = RUN / "checkpoints/shared"
    (with_the_photo,) = (path for path in shared.iterdir() if b"learned.0" in path.read_bytes())
    (DATA / "a/a3.png").unlink()
    update(deleted="forget")
    assert not with_the_photo.exists()


def test_the_deployed_model_is_cross_validated_again_only_if_its_classes_change():
    start_classifier(effort="low")
    with patch.object(HeldOut, "cross_validated", wraps=HeldOut.cross_validated) as spy:
        shoot("d", range(10))
        update()
        assert spy.call_count == 1
        shoot("a", range(10, 20))
        update()
        assert spy.call_count == 3


def test_a_job_that_cannot_fit_is_refused_before_any_photo_is_decoded(photos, monkeypatch):
    monkeypatch.setattr("recil.classifier.forecast.memory_limit_bytes", lambda: 1e8)
    monkeypatch.setattr("recil.classifier.pipeline.decode_inputs", pytest.fail)
    with pytest.raises(recil.InputError, match=r"60 photos of 6 classes .* there are 0\.1 GB"):
        small_learn(photos, out="run")


def test_a_large_catalogues_sample_has_all_of_a_classs_photos_in_equal_shares():
    places_in_class = sample_of_rows(count=2000 * 10, width=2000) % 10
    assert np.bincount(places_in_class) == pytest.approx(np.full(10, 50), abs=20)
