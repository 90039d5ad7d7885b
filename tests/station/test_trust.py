"""A station with a certified limit, over HTTP: corrections, lessons and changes to its parts."""

import shutil

import pytest
from PIL import Image

import recil
from tests.support.serving import encoded, serving, shots
from tests.support.station import COLOUR_OF, shoot

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("without_mlflow_and_plots")]

RED = COLOUR_OF["a"]
GREEN = COLOUR_OF["b"]
YELLOW = COLOUR_OF["d"]


@pytest.fixture
def certified(run):
    for name in "abc":
        shoot(name, range(100, 130), folder="later")
    recil.evaluate(run, "later", max_error=10, refuse_known=1, refit=True)
    return run


def limit_state(station):
    return station.json("/status")["limit"]["state"]


def automatic_ids(station, colour, count, first=0):
    rows = [station.ask(photo) for photo in shots(colour, count, first)]
    return [row["id"] for row in rows if not row["doubtful"]]


@pytest.mark.parametrize("label", ["look-alike", "unknown"])
def test_corrections_break_the_limit_and_send_that_part_to_a_person(certified, label):
    with serving(certified, "--spot-check", 0) as station:
        assert limit_state(station) == "certified"
        station.label(automatic_ids(station, RED, 15), label)
        assert station.json("/health")["alarms"] == ["error"]

    with serving(certified, "--spot-check", 0) as station:
        status = station.json("/status")
        assert status["limit"]["state"] == "broken"
        assert list(status["manual_parts"]) == ["a"]
        assert automatic_ids(station, RED, 5, first=1) == []
        assert automatic_ids(station, GREEN, 5)

        # A lesson can mend the mistake only if the part is one of ours.
        station.teach("c", shots(COLOUR_OF["c"], 1))
        assert station.finish("/update")["state"] == "deployed"
        assert limit_state(station) == ("broken" if label == "unknown" else "estimated")
        assert automatic_ids(station, RED, 5, first=2) == []


def test_a_label_that_is_taken_back_ends_its_alarm(certified):
    with serving(certified, "--spot-check", 0) as station:
        files = station.label(automatic_ids(station, RED, 15), "b")
        assert limit_state(station) == "broken"
        station.label(files, "a")
        assert limit_state(station) == "certified"
        assert {row["decision"] for row in station.exported()} <= {"a", ""}


def test_a_copy_without_its_photos_is_taught_and_certified_again_by_spot_checks(certified):
    shutil.rmtree("later")
    with serving(certified, "--spot-check", 10) as station:
        station.teach("d", shots(YELLOW, 10))
        outcome = station.finish("/update")
        assert outcome["headline"] == "Learned d. The station knows 4 parts."
        assert "Right on 10 of 10 photos" in outcome["lines"][0]
        assert "A person checks it for now. It is new." in outcome["lines"][0]
        assert limit_state(station) == "estimated"
        assert station.ask(shots(YELLOW, 1, first=1)[0])["reason"] == "manual_part"

        # Ten times the usual 10% are checked.
        ids = automatic_ids(station, COLOUR_OF["c"], 50)
        assert len(ids) >= 40
        station.label(ids, "c")
        status = station.json("/status")
        assert status["spot_checks"]["checked"] == len(ids)
        assert status["limit"]["state"] == "certified"
        assert status["versions"][0]["is_certified"]

        # Those checks say nothing about another threshold.
        for name in "ab":
            shoot(name, range(200, 230), folder="other")
        recil.evaluate(certified, "other", refit=True)
        status = station.json("/status")
        assert status["limit"]["state"] == "estimated"
        assert not status["versions"][0]["is_certified"]


def test_photos_that_are_taught_as_the_wrong_part_are_no_success_and_missort_nothing(run):
    with serving(run) as station:
        station.teach("c", shots(YELLOW, 10))
        outcome = station.finish("/update")
        assert outcome["needs_attention"]
        assert outcome["headline"] == "Saved, but the station does not know c well."
        assert automatic_ids(station, YELLOW, 5, first=1) == []


def test_a_version_that_was_held_back_keeps_its_mark_in_use(run):
    with serving(run) as station:
        station.teach("blank", [encoded(Image.new("L", (24, 20), level)) for level in range(5)])
        assert station.finish("/update")["state"] == "held_back"
        station.finish("/rollback", to=1)
        status = station.json("/status")
    assert status["task"] == 1
    assert status["versions"][0]["is_held_back"]


def states_of_parts(station):
    return {part["name"]: part["state"] for part in station.json("/catalogue")}


def test_parts_are_renamed_merged_retired_and_restored(run, learned):
    data_before = sorted(learned.parent.glob("data/*/*"))
    with serving(run) as station:
        assert (
            station.post("/update", json={"rename": {"a": "B "}, "retire": ["x"]}).status_code
            == 404
        )
        assert station.post("/update", json={"rename": {"a": "b"}}).status_code == 422
        assert station.post("/update", json={"merge": {"a": "a"}}).status_code == 422

        outcome = station.finish("/update", rename={"a": " nut  M6"})
        assert outcome["lines"] == ["a is now called nut M6."]
        assert station.finish("/update", retire=["c"])["state"] == "deployed"
        assert states_of_parts(station) == {"nut M6": "automatic", "b": "automatic", "c": "retired"}
        assert station.finish("/update", restore=["c"])["state"] == "deployed"

        assert station.finish("/update", merge={"nut M6": "b"})["state"] == "deployed"
        assert station.json("/parts") == ["b", "c"]
        assert station.ask(shots(RED, 1)[0])["top"][0]["class"] == "b"

        station.finish("/rollback", to=3)
        assert (
            "nut M6 is no longer answered." in station.finish("/update", rename={"c": "e"})["lines"]
        )
        (merged,) = station.json("/taught")
        station.label(merged["photos"], "nut M6")
        assert station.finish("/update")["headline"].startswith("Learned nut M6.")
    assert sorted(learned.parent.glob("data/*/*")) == data_before
