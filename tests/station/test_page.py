"""The operator's page, in Chromium."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.serving import serving, shots, until
from tests.support.station import COLOUR_OF

pytestmark = pytest.mark.station

GREEN = COLOUR_OF["b"]
YELLOW = COLOUR_OF["d"]
NAME_WITH_HTML = '<img src=x> "M6" & Ü'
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
        page.on("dialog", lambda question: question.accept())
        expect.set_options(timeout=60_000)
        yield page
        assert errors == []


def choose_files(page, screen, photos):
    page.get_by_role("link", name=screen).click()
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


def test_an_operator_teaches_a_part_corrects_a_label_and_goes_back(run, page):
    test_photo, *photos_to_teach = shots(YELLOW, 11)
    requested_urls = []
    page.on("request", lambda request: requested_urls.append(request.url.removeprefix("blob:")))
    with serving(run, "--spot-check", 0) as station:
        page.goto(station.url)
        expect_answer(page, test_photo, "Unknown part")

        choose_files(page, "Teach", photos_to_teach)
        page.get_by_label("Name the part").fill(NAME_WITH_HTML)
        press(page, "Teach")
        expect_outcome(page, f"Learned {NAME_WITH_HTML}. The station knows 4 parts.")
        expect_answer(page, test_photo, NAME_WITH_HTML)

        (green,) = shots(GREEN, 1)
        expect_answer(page, green, "b")
        for picker_button, name in [("Another part…", "a"), ("Change that…", "b")]:
            press(page, picker_button)
            page.locator("#picker").get_by_role("button", name=name, exact=True).click()
            expect(page.locator("#result")).to_contain_text(f"Saved as {name}.")
            assert [path.read_bytes() for path in run.glob(f"taught/{name}/*")] == [green]
        assert list(run.glob("taught/a/*")) == []
        press(page, "Learn now")
        expect_outcome(page, "Learned the changes.")

        page.get_by_role("link", name="Status").click()
        page.locator(".version", has_text="Version 0").get_by_role("button").click()
        expect_outcome(page, "Version 0 answers now.")
        expect_answer(page, test_photo, "Unknown part")
    assert all(url.startswith(station.url) for url in requested_urls)


def test_waiting_photos_are_labelled_together_except_those_left_out(run, page):
    with serving(run, "--spot-check", 0) as station:
        for photo in shots(YELLOW, 6):
            station.ask(photo)

        page.goto(f"{station.url}/#review")
        page.get_by_role("button", name="photo").first.click()
        press(page, "Name the part…")
        page.get_by_label("Search, or name a new part").fill("d")
        press(page, "New part: d")

        expect(page.locator("#waiting")).to_have_text("1")
        assert len(list(run.glob("taught/d/*"))) == 5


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
