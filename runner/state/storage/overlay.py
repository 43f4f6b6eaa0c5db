"""A storage that only reads another, and keeps its own writes in memory. For dry runs, baselines and previews."""

from __future__ import annotations

import io
from datetime import datetime
from typing import IO

from runner.model.moments import now
from runner.state.storage.base import Entry, Storage


class Overlay:
    """Its writes end with the process."""

    def __init__(self, base: Storage) -> None:
        self._base = base
        # None for a file that has been deleted.
        self._files: dict[str, tuple[bytes, datetime] | None] = {}

    def address(self, key: str) -> str:
        return self._base.address(key)

    def open(self, key: str) -> IO[bytes] | None:
        if key not in self._files:
            return self._base.open(key)
        file = self._files[key]
        return io.BytesIO(file[0]) if file else None

    def entries(self, prefix: str) -> list[Entry]:
        return [*(entry for entry in self._base.entries(prefix) if entry.key not in self._files), *self._own(prefix)]

    def folders(self, prefix: str) -> list[str]:
        parts = (entry.key.removeprefix(prefix).partition("/") for entry in self._own(prefix))
        return sorted({*self._base.folders(prefix), *(f"{prefix}{name}/" for name, slash, _ in parts if slash)})

    def create(self, key: str, data: IO[bytes]) -> bool:
        if stored := self.open(key):
            stored.close()
            return False
        self.replace(key, data)
        return True

    def replace(self, key: str, data: IO[bytes]) -> None:
        data.seek(0)
        self._files[key] = data.read(), now()

    def delete(self, key: str) -> None:
        self._files[key] = None

    def _own(self, prefix: str) -> list[Entry]:
        return [Entry(key, file[1]) for key, file in self._files.copy().items() if file and key.startswith(prefix)]
