"""What stands in for pruned runs: their digest, and the first-seen dates that only they could show.

Each file has a name of its own and is never overwritten, so one prune can't undo what another has written.
"""

from __future__ import annotations

import secrets
from collections import defaultdict
from collections.abc import Sequence

import polars as pl

from runner.errors import DamagedFile, StorageError
from runner.model.moments import MOMENT
from runner.state.history import derived
from runner.state.history.digest import Digest, load_digest, merged
from runner.state.history.files import Narrow, RunFiles
from runner.state.storage.base import Storage, in_parallel

_DIGESTS = f"{derived.SUMMARY}runs/"
_DATES = f"{derived.SUMMARY}first_seen/"
KEY = ["package", "test_name", "row_key"]
DATES = pl.Schema({**dict.fromkeys(KEY, pl.String()), "first_seen": MOMENT})


def read_pruned(storage: Storage, narrow: Narrow = lambda rows: rows) -> Digest:
    """The digest of every pruned run. It holds marks of personal data, so no file of it may be passed over."""
    keys = [key for month in _files(storage, _DIGESTS).values() for key in month]
    try:
        return merged(in_parallel(lambda key: load_digest(storage, key, narrow)[0], keys))
    except DamagedFile as error:
        step = "If `history prune` is running, try again. Otherwise restore the file, or delete it and lose its runs."
        raise DamagedFile(f"{error} {step}") from error


def add_pruned(storage: Storage, month: str, digest: Digest) -> None:
    """Joins the digest to the month's earlier files, which it replaces."""
    earlier = _files(storage, _DIGESTS).get(month, [])
    whole = merged([digest, *(load_digest(storage, key)[0] for key in earlier)]).thinned()
    whole.save(storage, _new_key(_DIGESTS, month))
    in_parallel(storage.delete, earlier)


class SavedDates:
    """For a run that follows pruned ones: the first-seen date of each of its keys that began to fail among them."""

    def __init__(self, files: RunFiles) -> None:
        self._files, self._storage = files, files.storage
        self._keys = _files(files.storage, _DATES)

    def of(self, run_id: str) -> list[pl.DataFrame]:
        """The dates that were saved for a run. Most runs have none."""
        found = []
        for key in self._keys.get(run_id, ()):
            try:
                found.append(derived.load(self._storage, key, DATES)[0])
            except StorageError as error:
                self._files.pass_over(run_id, error)
        return found

    def add(self, run_id: str, dates: pl.DataFrame) -> None:
        """Joins the dates to the run's earlier files, which it replaces."""
        earlier = self._keys.get(run_id, [])
        key = _new_key(_DATES, run_id)
        derived.save(self._storage, key, DATES, pl.concat([dates, *self.of(run_id)]).unique(KEY))
        self._keys[run_id] = [key]
        in_parallel(self._storage.delete, earlier)

    def keys_of(self, run_ids: Sequence[str]) -> list[str]:
        """Where these runs' dates are stored."""
        return [key for run_id in run_ids for key in self._keys.get(run_id, ())]

    @property
    def run_ids(self) -> list[str]:
        """The runs that have saved dates."""
        return sorted(self._keys)


def _new_key(prefix: str, name: str) -> str:
    return f"{prefix}{name}.{secrets.token_hex(4)}.parquet"


def _files(storage: Storage, prefix: str) -> dict[str, list[str]]:
    found = defaultdict(list)
    for entry in storage.entries(prefix):
        if entry.key.endswith(".parquet"):
            found[entry.key.removeprefix(prefix).partition(".")[0]].append(entry.key)
    return dict(found)
