"""Builds a data set's catalog, as the start of a run does."""

from recil.config.resolve import resolve_settings
from recil.data.ingestion import ingest
from recil.data.listing import build_catalog


def listed_catalog(data="data", **options):
    """Return the catalog before its photos are decoded for training."""
    return build_catalog(_settings(data, options))


def decoded_catalog(data="data", **options):
    """Return the catalog with its photos' digests, and with the audit's warnings."""
    settings = _settings(data, options)
    catalog, _ = ingest(build_catalog(settings), settings)
    return catalog


def _settings(data, options):
    return resolve_settings("custom", {"data": data, "image_size": 16, **options})
