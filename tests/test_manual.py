"""The manual's links lead somewhere, and its commands and scripts run."""

import configparser
import re
import shlex
import shutil
import subprocess
from contextlib import ExitStack
from functools import partial
from itertools import pairwise
from pathlib import Path
from unittest.mock import patch

import pytest
import torch
import yaml

import recil
from recil.cli.main import main, overview
from tests.support.commands import CHECKOUT
from tests.support.runs import SMALL, small_learn
from tests.support.serving import serving
from tests.support.station import COLOUR_OF, shoot

PAGES = [CHECKOUT / "README.md", *sorted(CHECKOUT.glob("docs/*.md"))]
OTHER_PAGES = [CHECKOUT / "CHANGELOG.md", CHECKOUT / "examples/README.md"]
PARTS = dict(
    zip(("bolt", "nut", "washer", "pin", "clip", "spring"), COLOUR_OF.values(), strict=True)
)
# What makes a command take seconds and need no download, in place of hours.
TINY = SMALL | {"epoch_scale": 0.01}
SMALLER = {"learn": SMALL, "run": TINY, "sweep": TINY, "inspect": {"backbone": "none"}}
READERS_OWN_CODE = {
    "tasks": [["cat", "dog"], ["eel"]],
    "network": torch.nn.Linear(4, 3),
    "images": torch.zeros(2, 4),
    "train": lambda network, classes: None,
    "score": lambda network: 90,
}


def blocks(page):
    return re.findall(r"```(sh|python)\n(.*?)```", page.read_text(), re.S)


def commands(block):
    for line in block.replace("\\\n", " ").splitlines():
        for command in line.split(" && "):
            if words := shlex.split(command, comments=True):
                yield words


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", re.sub(r"(?s)```.*?```", "", page.read_text()))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*PAGES, *OTHER_PAGES], ids=lambda page: page.name)
def test_no_link_is_dead(page):
    for link in re.findall(r"\]\((?!https://)(.*?)\)", page.read_text()):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        assert target.is_file(), link
        assert not anchor or anchor in anchors(target), link


def test_the_code_names_only_pages_that_exist():
    sources = [CHECKOUT / "MLproject", *CHECKOUT.glob("src/**/*.py")]
    named = {page for path in sources for page in re.findall(r"docs/[\w-]+\.md", path.read_text())}
    assert named
    assert [page for page in named if not (CHECKOUT / page).exists()] == []


def test_every_command_exists_with_its_options_even_if_it_needs_hardware():
    entry_points = yaml.safe_load((CHECKOUT / "MLproject").read_text())["entry_points"]
    shell = (block for page in PAGES for kind, block in blocks(page) if kind == "sh")
    for program, *words in (command for block in shell for command in commands(block)):
        if program == "make":
            assert f"\n{words[0]}:" in (CHECKOUT / "Makefile").read_text()
        if program == "mlflow":
            entry_point = entry_points[words[words.index("-e") + 1]]
            given = [f"--{value}" for flag, value in pairwise(words) if flag == "-P"]
            program, *words = entry_point["command"].split() + given
        if program == "recil":
            name, *rest = words[words[0] == "docker" :]
            overview.commands[name].make_context(name, [word for word in rest if word != "&"])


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
@pytest.mark.publishes
@pytest.mark.plots
@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page)], ids=lambda page: page.name
)
def test_a_pages_commands_and_scripts_run(page, plant):
    """A `make` target is only checked to exist."""
    shutil.copytree(plant, ".", dirs_exist_ok=True)
    if "recil learn photos --out line1" not in page.read_text() and "line1" in page.read_text():
        shutil.copy(small_learn("photos", out="line1").folder / "model.onnx", ".")
    with ExitStack() as stack:
        reader = Reader(stack)
        for kind, block in blocks(page):
            if block.startswith("# Needs"):
                continue
            if kind == "python":
                Path("anchored.py").write_text(block)
                with patch.object(recil, "learn", partial(recil.learn, **SMALL)):
                    exec(block, dict(READERS_OWN_CODE))
            else:
                for words in commands(block):
                    reader.types(words)


class Reader:
    def __init__(self, stack):
        self.stack = stack
        self.url = None

    def types(self, words):
        if words[:2] == ["recil", "serve"]:
            self.url = self.stack.enter_context(serving(words[2])).url
        elif words[0] == "curl":
            command = [word.replace("http://127.0.0.1:8470", self.url) for word in words]
            assert b'"answer":' in subprocess.check_output([*command, "--noproxy", "*", "--fail"])
        elif words[0] == "recil" and words[1] != "study":  # test_study.py runs that
            smaller = SMALLER.get(words[1], {}).items()
            added = [f"--{name.replace('_', '-')}={value}" for name, value in smaller]
            assert main([*words[1:], *added]) == 0, words
        else:
            assert words[0] in ("make", ".", "recil")


def test_the_stations_unit_waits_for_late_shares_and_for_a_running_update():
    (text,) = re.findall(r"```ini\n(.*?)```", (CHECKOUT / "docs/station.md").read_text(), re.S)
    unit = configparser.ConfigParser()
    unit.read_string(text)
    assert unit["Unit"]["Wants"] == "network-online.target"
    assert set(unit["Unit"]["After"].split()) == {"network-online.target", "remote-fs.target"}
    assert unit["Unit"]["StartLimitIntervalSec"] == "0"
    assert {"RestartSec", "TimeoutStopSec"} <= set(re.findall(r"^\w+", text, re.M))
