"""State in a local or mounted folder."""

from __future__ import annotations

import os
import shutil
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime, timezone
from pathlib import Path
from typing import IO

from runner.errors import StorageError
from runner.state.storage.base import Entry

_ABANDONED_AFTER_SECONDS = 24 * 3600


class Folder:
    def __init__(self, root: Path, hidden_from_git: bool = False) -> None:
        self._root = root
        self._hidden_from_git = hidden_from_git
        # Outside every dataset, so that a killed writer leaves no half file for a reader to find.
        self._staging = root / ".staging"

    def address(self, key: str) -> str:
        return str(self._root / key)

    def open(self, key: str) -> IO[bytes] | None:
        with self._faults("read", key), suppress(FileNotFoundError):
            return (self._root / key).open("rb")
        return None

    def entries(self, prefix: str) -> list[Entry]:
        found = []
        with self._faults("list", prefix):
            for child in self._children(prefix):
                if child.is_dir():
                    found += self.entries(f"{prefix}{child.name}/")
                else:
                    with suppress(FileNotFoundError):
                        modified = child.stat(follow_symlinks=False).st_mtime
                        found.append(Entry(prefix + child.name, datetime.fromtimestamp(modified, timezone.utc)))
        return found

    def folders(self, prefix: str) -> list[str]:
        with self._faults("list", prefix):
            return [f"{prefix}{child.name}/" for child in self._children(prefix) if child.is_dir()]

    def create(self, key: str, data: IO[bytes]) -> bool:
        with self._faults("write", key), self._staged(key, data) as staged:
            try:
                os.link(staged, self._root / key)  # unlike a rename, it fails if the name is taken
            except FileExistsError:
                return False
            return True

    def replace(self, key: str, data: IO[bytes]) -> None:
        with self._faults("write", key), self._staged(key, data) as staged:
            staged.replace(self._root / key)

    def delete(self, key: str) -> None:
        path = self._root / key
        with self._faults("delete", key):
            path.unlink(missing_ok=True)
        if "=" in path.parent.name:
            with suppress(OSError):
                path.parent.rmdir()

    def _children(self, prefix: str) -> list[os.DirEntry[str]]:
        try:
            with os.scandir(self._root / prefix) as children:
                return sorted(children, key=lambda child: child.name)
        except FileNotFoundError:
            return []

    @contextmanager
    def _staged(self, key: str, data: IO[bytes]) -> Iterator[Path]:
        self._staging.mkdir(parents=True, exist_ok=True)
        if self._hidden_from_git and not (ignore := self._root / ".gitignore").exists():
            ignore.write_text("# The state of run-data-tests holds rows of your data.\n*\n")
        self._remove_abandoned()
        staged = self._staging / uuid.uuid4().hex
        try:
            with staged.open("wb") as stream:
                shutil.copyfileobj(data, stream)
                stream.flush()
                os.fsync(stream.fileno())
            (self._root / key).parent.mkdir(parents=True, exist_ok=True)
            yield staged
        finally:
            staged.unlink(missing_ok=True)

    def _remove_abandoned(self) -> None:
        for path in self._staging.iterdir():
            with suppress(OSError):
                if time.time() - path.stat().st_mtime > _ABANDONED_AFTER_SECONDS:
                    path.unlink()

    @contextmanager
    def _faults(self, verb: str, key: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            cause = error.strerror or str(error)
            step = "Check the folder's rights and free space."
            raise StorageError(f"Could not {verb} {self.address(key)}: {cause}. {step}") from error
