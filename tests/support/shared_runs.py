"""Ways to spare a test the work that another has done."""

import shutil
from contextlib import chdir
from pathlib import Path

import pytest

from recil.host import home
from recil.runs.folder import Run


@pytest.fixture
def shared_exports(own_folder, session_folder):
    """Let the test's home use the backbones that other tests have exported to ONNX."""
    shared = session_folder / "exported backbones"
    shared.mkdir(exist_ok=True)
    home().mkdir(exist_ok=True)
    (home() / "cache").symlink_to(shared)


@pytest.fixture(scope="session")
def copy_of(tmp_path_factory):
    """Return a function that stands in for `start(*arguments, **options)`, which makes a run.

    That call is made once, in a folder of its own. Each test gets a copy of all that it wrote
    there, and the copied run. It is not for tests that publish, or that add photos beforehand.
    """
    originals = {}

    def copy(start, *arguments, **options):
        key = (start, repr(arguments), repr(options))
        if key not in originals:
            folder = tmp_path_factory.mktemp("original")
            with chdir(folder):
                run = start(*arguments, **options)
            originals[key] = (folder, run.folder.relative_to(folder))
        folder, run_name = originals[key]

        shutil.copytree(folder, Path.cwd(), dirs_exist_ok=True)
        results = run_name / "results.json"  # it has the absolute path of the data
        results.write_text(results.read_text().replace(str(folder), str(Path.cwd())))
        return Run.open(run_name.absolute())

    return copy


def seeds(count):
    """Return the seeds of a test that makes many runs. All but the first are marked as slow."""
    return [0] + [pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, count)]
