"""Narrows the rows to accept by `--key`, `--keys-file` and `--exclude-key`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from runner.config.settings import Settings
from runner.errors import Fault
from runner.identity.keys import make_keys
from runner.identity.selectors import KeySelector, match_keys, not_found, read_keys_file
from runner.rules.offer import Offer


def keys_in_file(path: Path, offers: Sequence[Offer]) -> list[KeySelector]:
    """By the key's columns. A file that has none of them may name records by a value that the test returns."""
    try:
        return read_keys_file(path, {name for offer in offers for name in offer.key_kinds})
    except Fault as fault:
        try:
            return read_keys_file(path, {name for offer in offers for name in _nameable(offer)})
        except Fault:
            raise fault from None


def narrowed(offers: Sequence[Offer], selectors: Sequence[KeySelector], settings: Settings, keep: bool) -> list[Offer]:
    """Keeps or drops the rows that the selectors match. One that matches nothing is a typo, and stops it all."""
    unmatched, left = {id(selector): selector for selector in selectors}, []
    for offer in offers:
        kinds = {name: offer.kinds[name] for name in _nameable(offer)}
        fitting = [s for s in selectors if offer.rows.height and (len(offers) == 1 or s.values.keys() <= kinds.keys())]
        keys, named = offer.rows["row_key"], sorted({name for s in fitting for name in s.values} & kinds.keys())
        if not set(named) <= offer.key_kinds.keys():
            keys = make_keys(offer.values(named).values, kinds, named)
        matched, missed = match_keys(keys, kinds, fitting, settings.timezone)
        for found in {id(selector) for selector in fitting} - {id(selector) for selector in missed}:
            unmatched.pop(found, None)
        left.append(replace(offer, rows=offer.rows.filter(matched if keep else ~matched)))
    if unmatched:
        private = {name for offer in offers for name in offer.pii_columns}
        raise Fault(*not_found(list(unmatched.values()), private, "among the rows to accept"))
    return left


def _nameable(offer: Offer) -> list[str]:
    """The key's columns, and where extra SQL brought the key, also those that the test itself returns."""
    added = set(offer.meaning.added if offer.meaning else ())
    carried = not added.isdisjoint(offer.identity.columns)
    return [name for name in offer.readable_kinds if name in offer.key_kinds or (carried and name not in added)]
