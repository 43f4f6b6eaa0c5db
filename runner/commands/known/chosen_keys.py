"""Narrows the rows to accept by `--key`, `--keys-file` and `--exclude-key`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from runner.config.settings import Settings
from runner.errors import Fault
from runner.identity.keys import stored_keys
from runner.identity.selectors import KeySelector, match_keys, not_found, read_keys_file
from runner.triage.accept_candidate import AcceptCandidate


def keys_in_file(path: Path, candidates: Sequence[AcceptCandidate]) -> list[KeySelector]:
    """By the key's columns. A file that has none of them may name records by a value that the test returns."""
    try:
        return read_keys_file(path, {name for candidate in candidates for name in candidate.key_kinds})
    except Fault as fault:
        try:
            return read_keys_file(path, {name for candidate in candidates for name in _nameable(candidate)})
        except Fault:
            raise fault from None


def narrowed(
    candidates: Sequence[AcceptCandidate], selectors: Sequence[KeySelector], settings: Settings, keep: bool
) -> list[AcceptCandidate]:
    """Keeps or drops the rows that the selectors match. One that matches nothing is a typo, and stops it all."""
    unmatched, left = {id(selector): selector for selector in selectors}, []
    for candidate in candidates:
        kinds = {name: candidate.kinds[name] for name in _nameable(candidate)}
        fitting = [
            s for s in selectors if candidate.rows.height and (len(candidates) == 1 or s.values.keys() <= kinds.keys())
        ]
        keys, named = candidate.rows["row_key"], sorted({name for s in fitting for name in s.values} & kinds.keys())
        if not set(named) <= candidate.key_kinds.keys():
            keys = stored_keys(candidate.values(named), named, (), None)
        matched, missed = match_keys(
            keys, kinds, fitting, settings.timezone, candidate.identity.hashed, candidate.hasher
        )
        for found in {id(selector) for selector in fitting} - {id(selector) for selector in missed}:
            unmatched.pop(found, None)
        left.append(replace(candidate, rows=candidate.rows.filter(matched if keep else ~matched)))
    if unmatched:
        private = {name for candidate in candidates for name in candidate.pii_columns}
        raise Fault(*not_found(list(unmatched.values()), private, "among the rows to accept"))
    return left


def _nameable(candidate: AcceptCandidate) -> list[str]:
    """The key's columns, and where extra SQL brought the key, also those that the test itself returns."""
    added = set(candidate.meaning.added if candidate.meaning else ())
    carried = not added.isdisjoint(candidate.identity.columns)
    return [name for name in candidate.readable_kinds if name in candidate.key_kinds or (carried and name not in added)]
