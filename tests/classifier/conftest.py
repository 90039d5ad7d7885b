import pytest

from tests.support.shared_runs import copy_of, shared_exports  # noqa: F401


@pytest.fixture(autouse=True)
def exported_once(shared_exports):  # noqa: F811
    """Export each backbone once, and not in every test."""
