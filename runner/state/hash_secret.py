"""The secrets that personal values are hashed with, for one environment.

    secrets/current    made on first use, unless RUN_DATA_TESTS_HASH_SECRET is set
    secrets/<id>       another environment's, brought by `known copy` with the known rows that need it

`secrets/` is outside every dataset and is never mirrored, so reading the history does not give the secret.
"""

from __future__ import annotations

import io
import os
import re
import secrets
import threading
from contextlib import suppress
from pathlib import Path

from runner.errors import DamagedFile, StorageError
from runner.privacy.hashing import Hasher
from runner.state.storage.base import Storage
from runner.state.storage.folder import Folder

VARIABLE = "RUN_DATA_TESTS_HASH_SECRET"
PREFIX = "secrets/"
_CURRENT = f"{PREFIX}current"
_SHORTEST = 16
_STORED_FORM = re.compile(rb"[0-9a-f]{64}")


class HashSecrets:
    """Reads and writes nothing until it is asked. Every fault raises StorageError. Threads may share it."""

    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._lock = threading.Lock()
        self._current: bytes | None = None
        self._read_so_far: dict[str, bytes] = {}
        self._lender: HashSecrets | None = None

    def borrow_from(self, other: HashSecrets) -> None:
        """Lets `by_id` find another environment's secrets too, without storing them here."""
        self._lender = other

    def current(self) -> Hasher:
        """The hasher for new values."""
        with self._lock:
            self._current = self._current or _from_variable() or self._read(_CURRENT) or self._make()
            return Hasher(self._current)

    def by_id(self, secret_id: str) -> Hasher:
        """The hasher that stored hashes were made with."""
        for secret in (self._current, _from_variable()):
            if secret and (hasher := Hasher(secret)).id == secret_id:
                return hasher
        if secret := self._stored(secret_id):
            return Hasher(secret)
        if self._lender:
            return self._lender.by_id(secret_id)
        raise StorageError(
            f"Personal values were hashed with the secret {secret_id}, which is neither in {VARIABLE} nor in "
            f"{self._storage.address(PREFIX)}. Set the variable to that secret, or restore its file. "
            "If it is lost, run the test and accept its rows again with `known accept --replace`."
        )

    def copy_to(self, other: HashSecrets, secret_id: str) -> None:
        """Lets `other` match hashes of this secret. A secret that is only in the variable is never written."""
        secret = self._stored(secret_id)
        if secret is None:
            self.by_id(secret_id)  # raises, unless the variable has it
        elif other._stored(secret_id) is None:
            other._create(PREFIX + secret_id, secret)

    def _stored(self, secret_id: str) -> bytes | None:
        if not secret_id.isalnum():  # it comes from a file, and becomes part of a path
            return None
        found = (self._read(key) for key in (PREFIX + secret_id, _CURRENT))
        return next((secret for secret in found if secret and Hasher(secret).id == secret_id), None)

    def _read(self, key: str) -> bytes | None:
        if key not in self._read_so_far:
            stream = self._storage.open(key)
            if stream is None:
                return None
            with stream:
                secret = stream.read().strip()
            if not _STORED_FORM.fullmatch(secret):
                raise DamagedFile(
                    f"{self._storage.address(key)} is damaged: it should hold 64 hex digits. Restore it from a backup, "
                    "or delete it and accept the rows that have personal values again."
                )
            self._read_so_far[key] = secret
        return self._read_so_far[key]

    def _make(self) -> bytes:
        secret = secrets.token_hex(32).encode()
        if self._create(_CURRENT, secret):
            return secret
        if theirs := self._read(_CURRENT):  # another run made one first
            return theirs
        raise StorageError(f"{self._storage.address(_CURRENT)} was deleted just after it was made. Run it again.")

    def _create(self, key: str, secret: bytes) -> bool:
        created = self._storage.create(key, io.BytesIO(secret + b"\n"))
        if created and isinstance(self._storage, Folder):
            with suppress(OSError):  # some mounts have no modes
                Path(self._storage.address(key)).chmod(0o600)
        return created


def _from_variable() -> bytes | None:
    """Empty counts as unset, which is how CI passes a secret that does not exist."""
    secret = os.environ.get(VARIABLE, "").strip()
    if 0 < len(secret) < _SHORTEST:
        raise StorageError(
            f"{VARIABLE} is short enough to guess. Give it {_SHORTEST} or more random characters, "
            "such as the output of `openssl rand -hex 32`."
        )
    return os.fsencode(secret) or None
