import hashlib
import re

import pytest

from recil.errors import InputError
from recil.training.method_lookup import find_method
from tests.support.commands import CHECKOUT
from tests.support.runs import series, small_run

MANUAL = (CHECKOUT / "docs/own-methods.md").read_text()
EXAMPLE = re.search(r"```python\n(.*?)```", MANUAL, re.DOTALL)[1]


def test_the_manuals_example(photos, tmp_path):
    assert len(EXAMPLE.splitlines()) < 42
    (tmp_path / "anchored.py").write_text(EXAMPLE)
    options = {"method": "anchored.py:Anchored", "method_settings": "weight=2", "epoch_scale": 0.1}
    run = small_run(photos, [3, 3], **options)
    assert min(series(run, "accuracy/top1")) > 60
    assert run.results.settings["method_settings"]["weight"] == 2
    assert run.results.environment["method_sha256"] == hashlib.sha256(EXAMPLE.encode()).hexdigest()


def test_a_package_adds_a_method_through_an_entry_point(tmp_path, monkeypatch):
    (tmp_path / "plugin.py").write_text(EXAMPLE)
    metadata = tmp_path / "plugin-1.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Name: plugin\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text("[recil.methods]\nanchored = plugin:Anchored\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert find_method("anchored").__name__ == "Anchored"


@pytest.mark.parametrize(
    ("source", "name", "message"),
    [
        (EXAMPLE, "absent.py:Anchored", "does not exist"),
        (EXAMPLE, "own.py:Other", "--method own.py:Anchored"),
        (EXAMPLE, "own.py", "Which class"),
        (EXAMPLE, "own.py:Schedule", "is not a method"),
        (EXAMPLE.replace("def plan", "def scheme"), "own.py:Anchored", "give it a plan"),
        ("def (", "own.py:Anchored", "SyntaxError"),
    ],
    ids=["no file", "wrong class", "no class", "not a method", "abstract", "syntax error"],
)
def test_a_bad_method_file_is_explained(tmp_path, source, name, message):
    (tmp_path / "own.py").write_text(source)
    with pytest.raises(InputError, match=message):
        find_method(name)


@pytest.mark.rehearses
def test_a_fault_in_the_second_task_shows_before_the_first_is_learned(photos, tmp_path):
    (tmp_path / "own.py").write_text(EXAMPLE.replace('batch.frozen["old"]', 'batch.frozen["typo"]'))
    with pytest.raises(KeyError, match="typo"):
        small_run(photos, [3, 3], method="own.py:Anchored", out="run")
    assert not (tmp_path / "run").exists()
