"""The manual's links lead somewhere, and its commands and scripts run."""

import re
import shlex
import shutil
import subprocess
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from unittest.mock import patch

import pytest
import yaml

import recil
from recil.cli.main import main, overview
from tests.support.commands import CHECKOUT
from tests.support.runs import SMALL, small_learn
from tests.support.serving import serving
from tests.support.station import COLOUR_OF, shoot

PAGES = [CHECKOUT / "README.md", *sorted(CHECKOUT.glob("docs/*.md"))]
PARTS = dict(
    zip(("bolt", "nut", "washer", "pin", "clip", "spring"), COLOUR_OF.values(), strict=True)
)
# What makes a command take seconds and need no download, in place of hours.
TINY = SMALL | {"epoch_scale": 0.01}
SMALLER = {"learn": SMALL, "run": TINY, "sweep": TINY, "inspect": {"backbone": "none"}}


def blocks(page):
    return re.findall(r"```(sh|python)\n(.*?)```", page.read_text(), re.S)


def commands(block):
    for line in block.replace("\\\n", " ").splitlines():
        yield from filter(None, (shlex.split(one, comments=True) for one in line.split(" && ")))


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", re.sub(r"(?s)```.*?```", "", page.read_text()))
    return {re.sub(r"[^\w -]", "", one.lower()).replace(" ", "-") for one in headings}


@pytest.mark.parametrize("page", [*PAGES, CHECKOUT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_no_link_is_dead(page):
    for link in re.findall(r"\]\((?!https://)(.*?)\)", page.read_text()):
        file, _, anchor = link.partition("#")
        assert (target := page.parent / file if file else page).is_file(), link
        assert not anchor or anchor in anchors(target), link


def test_the_code_names_only_pages_that_exist():
    sources = [CHECKOUT / "MLproject", *CHECKOUT.glob("src/**/*.py")]
    named = {page for path in sources for page in re.findall(r"docs/[\w-]+\.md", path.read_text())}
    assert named
    assert [page for page in named if not (CHECKOUT / page).exists()] == []


@pytest.mark.publishes
def test_every_command_exists_with_its_options_even_if_it_needs_hardware():
    entry_points = yaml.safe_load((CHECKOUT / "MLproject").read_text())["entry_points"]
    shell = (block for page in PAGES for kind, block in blocks(page) if kind == "sh")
    for program, *words in (one for block in shell for one in commands(block)):
        if program == "make":
            assert f"\n{words[0]}:" in (CHECKOUT / "Makefile").read_text()
        if program == "mlflow":
            program, *own = entry_points[words[words.index("-e") + 1]]["command"].split()
            words = own + [f"--{one.replace('_', '-', 1)}" for one in words if "=" in one]
        if program == "recil":
            name, *rest = words[words[0] == "docker" :]
            overview.commands[name].make_context(name, [one for one in rest if one != "&"])


@pytest.fixture(scope="module")
def plant(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plant")
    for name, colour in PARTS.items():
        shoot(name, range(12), colour, folder / "photos")
        shoot(name, range(100, 115), colour, folder / "another-day")
    (photo, *_) = shoot("today", range(200, 204), PARTS["bolt"], folder)
    for name in ("part.jpg", "front.jpg", "back.jpg", "photo.jpg"):
        shutil.copy(photo, folder / name)
    return folder


@pytest.mark.slow
@pytest.mark.parametrize("page", [one for one in PAGES if blocks(one)], ids=lambda page: page.name)
def test_a_pages_commands_and_scripts_run(page, plant):
    """A `make` target is only checked to exist."""
    shutil.copytree(plant, ".", dirs_exist_ok=True)
    if "recil learn photos --out line1" not in page.read_text() and "line1" in page.read_text():
        shutil.copy(small_learn("photos", out="line1").folder / "model.onnx", ".")
    with ExitStack() as stack:
        reader = Reader(stack)
        for kind, block in blocks(page):
            if kind == "python":
                Path("anchored.py").write_text(block)
                with patch.object(recil, "learn", partial(recil.learn, **SMALL)):
                    exec(block, {})
            elif not block.startswith("# Needs"):
                for words in commands(block):
                    reader.types(words)


class Reader:
    def __init__(self, stack):
        self.stack, self.url = stack, None

    def types(self, words):
        if words[:2] == ["recil", "serve"]:
            self.url = self.stack.enter_context(serving(words[2])).url
        elif words[0] == "curl":
            own = [one.replace("http://127.0.0.1:8470", self.url) for one in words]
            assert b'"answer":' in subprocess.check_output([*own, "--noproxy", "*", "--fail"])
        elif words[0] == "recil" and words[1] != "study":  # test_study.py runs that
            smaller = SMALLER.get(words[1], {}).items()
            added = [f"--{name.replace('_', '-')}={value}" for name, value in smaller]
            assert main([*words[1:], *added]) == 0, words
        else:
            assert words[0] in ("make", ".", "recil")
