"""Keyed hashes, which let personal values be compared without being stored.

    Hasher(secret)(["555-0100", None, "555-0100"])  ->  ["3f1c…", None, "3f1c…"]

A plain hash of a short value, such as a phone number, can be reversed by trying every value. This one can't be
without the secret.
"""

from __future__ import annotations

import hashlib

import polars as pl

_DIGEST_BYTES = 12


class Hasher:
    """Hashes text with one secret. Stored hashes depend on every detail here, so none may change."""

    def __init__(self, secret: bytes) -> None:
        key = hashlib.sha256(secret).digest()
        self._keyed = hashlib.blake2b(key=key, digest_size=_DIGEST_BYTES, person=b"value")
        # Stored beside the hashes, to say which secret made them.
        self.id = hashlib.blake2b(key=key, digest_size=8, person=b"id").hexdigest()

    def __call__(self, values: pl.Series) -> pl.Series:
        """24 hex digits for each value. Null stays null."""
        text = values.cast(pl.String)
        distinct = text.drop_nulls().unique()
        hashes = pl.Series([self._hash(value) for value in distinct.cast(pl.Binary).to_list()], dtype=pl.String)
        return text.replace(distinct, hashes)

    def _hash(self, value: bytes) -> str:
        digest = self._keyed.copy()
        digest.update(value)
        return digest.hexdigest()
