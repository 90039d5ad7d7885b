import pytest

from tests.support.shared_runs import copy_of, no_fsync, shared_exports  # noqa: F401


@pytest.fixture(autouse=True)
def quick_runs(request):
    request.getfixturevalue("shared_exports")
    request.getfixturevalue("no_fsync")
