"""Hashes and path segments. Stored files are found by them, so their results must never change."""

from __future__ import annotations

import hashlib
import re
from functools import lru_cache

_LONGEST_SLUG = 120


def short_hash(text: str, length: int = 16) -> str:
    """The first hex digits of the text's SHA-256."""
    return hashlib.sha256(text.encode("utf-8", "surrogatepass")).hexdigest()[:length]


@lru_cache(maxsize=16_384)
def slug(name: str) -> str:
    """A path segment of `[a-z0-9_-]`, with a hash added where that loses something."""
    plain = re.sub(r"-{2,}", "-", re.sub(r"[^a-z0-9_-]", "_", name.lower()))[:_LONGEST_SLUG]
    return plain if plain == name and plain else f"{plain.rstrip('-')}-{short_hash(name, 8)}"
