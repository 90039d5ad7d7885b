"""For fixtures wider than one test, which start before `only_what_is_marked` of conftest.py."""

from contextlib import contextmanager
from unittest.mock import patch


@contextmanager
def without_publishing_or_rehearsal():
    with (
        patch("recil.publishing.publisher.Publisher._can_publish", return_value=False),
        patch("recil.experiments.pipeline.ExperimentPipeline.rehearse"),
    ):
        yield
