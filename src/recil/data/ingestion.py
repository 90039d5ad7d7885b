"""Decodes a catalog's photos into the pixel store."""

from collections.abc import Mapping
from dataclasses import replace

from recil.config.settings import Settings
from recil.data.audit import audit
from recil.data.catalog import Catalog
from recil.data.framing import framing_of
from recil.data.pixel_store import decode_photos, rows_of, with_digests
from recil.errors import InputError, list_some


def ingest(catalog: Catalog, settings: Settings) -> tuple[Catalog, dict[str, int]]:
    """Decode and audit the photos. Return the updated catalog and each file's row in the store."""
    framing = framing_of(catalog.with_bit_depth(settings))
    stored, faults = decode_photos(catalog.source, catalog.photos, framing)
    catalog = replace(
        catalog,
        train=with_digests(catalog.train, stored),
        val=with_digests(catalog.val, stored),
        warnings=catalog.warnings + skip_or_refuse_unreadable(faults, settings.skip_unreadable),
    )
    catalog.require_every_class(settings.context or settings.train_context, settings.context)
    return audit(catalog, stored), rows_of(stored)


def skip_or_refuse_unreadable(faults: Mapping[str, str], may_skip: bool) -> list[str]:
    """Return a warning about unreadable photos, or raise if they may not be skipped."""
    if not faults:
        return []
    problem = f"cannot be decoded ({len(faults):,}): {name_faults(faults)}"
    if not may_skip:
        raise InputError(
            f"These photos {problem}.",
            "Replace or remove them, or give --skip-unreadable.",
        )
    return [f"left out, since they {problem}"]


def name_faults(faults: Mapping[str, str]) -> str:
    """List unreadable files, each with its reason, for a message."""
    entries = [f"{file} ({fault})" for file, fault in sorted(faults.items())]
    return list_some(entries, most=20)
