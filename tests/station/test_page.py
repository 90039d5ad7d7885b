"""The operator's page, in Chromium."""

import shutil
from collections import Counter
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.serving import serving, shots, until
from tests.support.station import COLOUR_OF

pytestmark = pytest.mark.station

GREEN = COLOUR_OF["b"]
YELLOW = COLOUR_OF["d"]
NAME_WITH_HTML = '<img src=x> "M6" & Ü'
LONG_NAME = "bearing_box_ax01_with_a_flange_and_four_countersunk_holes"
TOKEN = "teach-0123456789abcdef"


@pytest.fixture
def page():
    """A browser page with a fake camera. It accepts every question, and may raise no error."""
    camera = ["--use-fake-device-for-media-stream", "--use-fake-ui-for-media-stream"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=camera)
        page = browser.new_page()
        errors = []
        page.on("pageerror", errors.append)
        page.on("dialog", lambda question: question.accept(LONG_NAME))
        expect.set_options(timeout=60_000)
        yield page
        assert errors == []


def choose_files(page, screen, photos):
    page.get_by_role("link", name=screen, exact=True).click()
    files = [{"name": "part.png", "mimeType": "image/png", "buffer": photo} for photo in photos]
    page.locator(f"#{screen.lower()} input[type=file]").set_input_files(files)


def press(page, text):
    page.get_by_role("button", name=text, exact=True).click()


def expect_answer(page, photo, text):
    choose_files(page, "Identify", [photo])
    expect(page.locator(".answer")).to_contain_text(text)


def expect_outcome(page, text):
    expect(page.locator("#job h2")).to_contain_text(text)
    press(page, "OK")


def pick(page, opener, name, is_new=False):
    press(page, opener)
    page.locator("#picker input").fill(name)
    choice = f"New part: {name}" if is_new else name
    page.locator("#picker").get_by_role("button", name=choice, exact=True).click()


def start_lesson(page, name, photos):
    page.get_by_role("link", name="Teach", exact=True).click()
    pick(page, "Choose or name the part…", name, is_new=True)
    expect(page.locator("#teach-camera input")).to_be_enabled()
    choose_files(page, "Teach", photos)
    expect(page.locator("#shots > div")).to_have_count(len(photos))


def test_an_operator_teaches_a_part_corrects_a_label_and_goes_back(run, page):
    test_photo, *photos_to_teach = shots(YELLOW, 11)
    requested_urls = []
    page.on("request", lambda request: requested_urls.append(request.url.removeprefix("blob:")))
    with serving(run, "--spot-check", 0) as station:
        page.goto(station.url)
        expect(page.locator("#limit")).to_have_text("No limit on wrong answers")
        expect_answer(page, test_photo, "Unknown part")

        start_lesson(page, NAME_WITH_HTML, photos_to_teach)
        press(page, "Teach")
        expect_outcome(page, f"Learned {NAME_WITH_HTML}. The station knows 4 parts.")
        expect_answer(page, test_photo, f"Maybe {NAME_WITH_HTML}")

        (green,) = shots(GREEN, 1)
        expect_answer(page, green, "b")
        expect(page.locator("#result .main")).to_have_count(0)
        for name in "ab":
            pick(page, "Another part…", name)
            expect(page.locator("#result")).to_contain_text(f"{name}Saved.")
            assert [path.read_bytes() for path in run.glob(f"taught/{name}/*")] == [green]
            press(page, "Change that…")
        assert list(run.glob("taught/a/*")) == []
        press(page, "Learn now")
        expect_outcome(page, "Learned the changes.")

        page.get_by_role("link", name="Status").click()
        page.locator(".version", has_text="Version 0").get_by_role("button").click()
        expect_outcome(page, "Version 0 answers now.")
        with page.expect_download() as download:
            press(page, "Save the log as CSV")
        assert download.value.path().read_bytes() == station.get("/answers.csv").content
        assert {row["source"] for row in station.exported()} == {"page"}
        expect_answer(page, test_photo, "Unknown part")
    assert all(url.startswith(station.url) for url in requested_urls)


def test_an_abandoned_lesson_outlasts_a_reload_and_is_no_part_of_the_next(run, page):
    with serving(run) as station:
        page.goto(station.url)
        start_lesson(page, "first", shots(YELLOW, 2))
        page.reload()
        expect(page.locator("#taught summary")).to_have_text("first: not learned yet")
        start_lesson(page, "second", shots(GREEN, 3))
    assert Counter(path.parent.name for path in run.glob("taught/*/*")) == {"first": 2, "second": 3}


def test_review_selects_and_highlights_nothing_and_labels_only_what_is_tapped(run, page):
    with serving(run, "--spot-check", 100) as station:
        for photo in shots(YELLOW, 6) + shots(GREEN, 3):
            station.ask(photo)

        page.goto(f"{station.url}/#review")
        expect(page.get_by_role("button", name="photo")).to_have_count(9)
        expect(page.locator("#review [aria-pressed=true], #review .main")).to_have_count(0)
        expect(page.locator("#review .choices button:enabled")).to_have_count(0)

        checks = page.locator(".card", has_text="Spot check")
        checks.get_by_role("button", name="Enlarge").first.click()
        expect(page.locator("#enlarged img")).to_have_js_property("naturalWidth", 1024)
        press(page, "Close")
        checks.get_by_role("button", name="photo").first.click()
        checks.get_by_role("button", name="None of our parts").click()
        until(lambda: station.json("/status")["spot_checks"]["wrong"] == 1)

        unknown = page.locator(".card", has_text="unknown part")
        unknown.get_by_role("button", name="Select all").click()
        unknown.get_by_role("button", name="photo").first.click()
        pick(page, "Name the part…", "d", is_new=True)
        expect(page.locator("#waiting")).to_have_text("3")
        assert len(list(run.glob("taught/d/*"))) == 5


def test_identify_shows_the_lines_photo_and_takes_a_correction(run, page):
    Path("camera").mkdir()
    with serving(run, "--watch", "camera") as station:
        page.goto(station.url)
        Path("camera/1.png").write_bytes(shots(GREEN, 1)[0])
        expect(page.locator("#identify img.view")).to_have_js_property("naturalWidth", 1024)

        page.locator("#line button").click()
        pick(page, "Another part…", "c")
        expect(page.locator("#result")).to_contain_text("Saved.")
        assert station.json("/answers")[0]["decision"] == "c"


def test_a_part_is_found_by_its_words_and_a_long_name_fits_a_phone(run, page):
    page.set_viewport_size({"width": 390, "height": 800})
    with serving(run) as station:
        page.goto(f"{station.url}/#parts")
        page.get_by_role("button", name="Rename…").first.click()
        expect_outcome(page, "Learned the changes.")

        page.get_by_label("Search the parts").fill("Box bearing")
        expect(page.locator("#part-list h2")).to_have_text([LONG_NAME])
        station.teach("b", shots(GREEN, 1))
        expect_answer(page, shots(COLOUR_OF["a"], 1)[0], LONG_NAME)
        expect(page.locator("#unlearned")).to_be_visible()
        assert page.locator("#unlearned").bounding_box()["height"] < 60
        assert page.evaluate("document.documentElement.scrollWidth") == 390


def test_the_camera_takes_a_photo_once_the_access_code_is_given(run, page):
    with serving(run, RECIL_TEACH_TOKEN=TOKEN) as station:
        page.goto(station.url)
        page.get_by_label("The station's access code").fill(TOKEN)
        with page.expect_navigation():
            press(page, "Enter")

        press(page, "Start the camera")
        until(lambda: page.locator("#identify video").evaluate("video => video.videoWidth"))
        press(page, "Take a photo")

        expect(page.locator(".answer")).to_be_visible()
        (row,) = station.json("/answers", headers={"authorization": f"Bearer {TOKEN}"})
        assert row["error"] is None
