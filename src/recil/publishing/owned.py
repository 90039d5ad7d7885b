"""Tells what recil has written in MLflow from what a user has, which is never overwritten."""

import hashlib


def digest_of(text: str, length: int = 16) -> str:
    """Return the digest by which recil recognises a text that it has sent to MLflow."""
    return hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()[:length]


def is_users(text: str | None, stored_digest: str | None) -> bool:
    """Return whether there is a text, and it is not the one that recil has written."""
    return bool(text) and digest_of(str(text)) != stored_digest
