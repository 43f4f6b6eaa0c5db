"""The secret that personal values are hashed with."""

import hashlib

import polars as pl
import pytest

from runner.errors import DamagedFile, StorageError
from runner.privacy.hashing import Hasher
from runner.state.hash_secret import VARIABLE, HashSecrets
from runner.state.storage.folder import Folder
from runner.state.storage.overlay import Overlay

CHOSEN = "a secret of the team's own"


@pytest.fixture(autouse=True)
def no_variable(monkeypatch):
    monkeypatch.delenv(VARIABLE, raising=False)


def files(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())


def test_hashes_are_keyed_blake2b_and_keep_nulls_order_and_name():
    values = ["555-0100", None, "", "é\0", "555-0100"]
    keyed = {"key": hashlib.sha256(b"one").digest(), "digest_size": 12, "person": b"value"}
    hashed = Hasher(b"one")(pl.Series("phone", values))
    assert hashed.name == "phone"
    assert hashed.to_list() == [v if v is None else hashlib.blake2b(v.encode(), **keyed).hexdigest() for v in values]
    assert Hasher(b"two")(pl.Series(values))[0] != hashed[0]
    for nothing in ([], [None]):
        assert Hasher(b"one")(pl.Series(nothing)).equals(pl.Series(nothing, dtype=pl.String), check_dtypes=True)


def test_it_is_made_on_first_use_for_its_owner_alone(tmp_path):
    store = HashSecrets(Folder(tmp_path))
    assert files(tmp_path) == []
    made = store.current().id
    assert files(tmp_path) == ["secrets/current"]
    assert (tmp_path / "secrets/current").stat().st_mode & 0o777 == 0o600
    assert HashSecrets(Folder(tmp_path)).current().id == HashSecrets(Folder(tmp_path)).by_id(made).id == made


def test_a_run_that_loses_the_race_takes_the_winners_secret(tmp_path):
    winners = []

    class Overtaken(Folder):
        def create(self, key, data):
            winners.append(HashSecrets(Folder(tmp_path)).current().id)
            return super().create(key, data)

    assert [HashSecrets(Overtaken(tmp_path)).current().id] == winners


def test_a_dry_run_writes_nothing_and_uses_what_is_stored(tmp_path):
    dry = HashSecrets(Overlay(Folder(tmp_path)))
    assert dry.by_id(dry.current().id).id == dry.current().id
    assert files(tmp_path) == []
    stored = HashSecrets(Folder(tmp_path)).current().id
    assert HashSecrets(Overlay(Folder(tmp_path))).current().id == stored


def test_the_variable_wins_is_never_written_and_leaves_older_hashes_usable(tmp_path, monkeypatch):
    older = HashSecrets(Folder(tmp_path / "prod")).current().id
    monkeypatch.setenv(VARIABLE, CHOSEN)
    prod, dev = HashSecrets(Folder(tmp_path / "prod")), HashSecrets(Folder(tmp_path / "dev"))
    chosen = prod.current().id
    assert chosen == Hasher(CHOSEN.encode()).id != older == prod.by_id(older).id
    prod.copy_to(dev, chosen)
    assert files(tmp_path) == ["prod/secrets/current"]
    monkeypatch.delenv(VARIABLE)
    with pytest.raises(StorageError, match=f"{chosen}, which is neither in {VARIABLE} nor in .*Set the variable"):
        HashSecrets(Folder(tmp_path / "prod")).by_id(chosen)


def test_a_stored_secret_can_be_moved_to_the_variable(tmp_path, monkeypatch):
    stored = HashSecrets(Folder(tmp_path / "a")).current().id
    monkeypatch.setenv(VARIABLE, (tmp_path / "a/secrets/current").read_text())
    assert HashSecrets(Folder(tmp_path / "b")).current().id == stored


def test_a_copy_does_not_replace_the_targets_own_secret(tmp_path):
    prod, dev = HashSecrets(Folder(tmp_path / "prod")), HashSecrets(Folder(tmp_path / "dev"))
    theirs, own = prod.current().id, dev.current().id
    prod.copy_to(HashSecrets(Overlay(Folder(tmp_path / "dev"))), theirs)
    assert files(tmp_path / "dev") == ["secrets/current"]
    prod.copy_to(dev, theirs)
    later = HashSecrets(Folder(tmp_path / "dev"))
    assert (later.by_id(theirs).id, later.current().id) == (theirs, own)
    with pytest.raises(StorageError, match="neither"):
        prod.copy_to(dev, "../current")


def test_a_weak_or_damaged_secret_is_refused(tmp_path, monkeypatch):
    HashSecrets(Folder(tmp_path)).current()
    (tmp_path / "secrets/current").write_text("")
    with pytest.raises(DamagedFile, match="secrets/current is damaged"):
        HashSecrets(Folder(tmp_path)).current()
    monkeypatch.setenv(VARIABLE, "hunter2")
    with pytest.raises(StorageError, match="short enough to guess"):
        HashSecrets(Folder(tmp_path)).current()
