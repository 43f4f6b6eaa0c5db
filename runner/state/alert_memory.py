"""What each topic has been told: one file for each topic and concern, so that runs rarely share one."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from datetime import datetime

import polars as pl

from runner.alerts.decision import TOLD_ROW, Memory, Urgency
from runner.errors import StorageError
from runner.model.coverage import Coverage
from runner.model.moments import MOMENT, now
from runner.model.rows import ValueKind
from runner.model.stored_names import short_hash
from runner.state import tracking
from runner.state.migrations import FORMAT_VERSION, migrate
from runner.state.parquet import damage_as_error, decode, encode
from runner.state.snapshots.format import decode_key, encode_key
from runner.state.storage.base import Storage

_PREFIX = "alert_memory/"


@dataclass(frozen=True)
class Slot:
    """The place of one memory. Both parts are hashes."""

    topic: str
    concern: str

    @property
    def is_problem(self) -> bool:
        return self.concern.startswith("problem-")


def concern_id(key: str) -> str:
    """The file name for what is remembered of a test or a problem."""
    return f"{key.partition(' ')[0]}-{short_hash(key, 24)}"


class MemoryStore:
    """What each topic has been told, with a file for each test or problem."""

    def __init__(self, storage: Storage) -> None:
        self._storage = storage

    def slots(self) -> set[Slot]:
        paths = (entry.key.removeprefix(_PREFIX).split("/") for entry in self._storage.entries(_PREFIX))
        return {
            Slot(path[0], path[1].removesuffix(".parquet"))
            for path in paths
            if len(path) == 2 and f"{_PREFIX}{path[0]}/" != tracking.PREFIX and path[1].endswith(".parquet")
        }

    def read(self, slot: Slot) -> Memory | None:
        data = self._storage.open(_key(slot))
        if data is None:
            return None
        address = self._storage.address(_key(slot))
        with damage_as_error(address):
            rows, footer = migrate(_PREFIX.rstrip("/"), *decode(data, FORMAT_VERSION, address))
            last_told = datetime.fromisoformat(footer["last_told"])
            # A file without these columns has one value for all its rows.
            shared = {"last_told": pl.lit(last_told, MOMENT), "urgency": pl.lit(footer["gravity"], pl.String)}
            stored = rows.collect_schema()
            rows = rows.with_columns(**{name: value for name, value in shared.items() if name not in stored})
            return Memory(
                told=rows.select(TOLD_ROW.names()).collect(),
                first_told=datetime.fromisoformat(footer["first_told"]),
                last_told=last_told,
                urgency=Urgency(footer["gravity"]),
                coverage=Coverage(**footer["coverage"]),
                label=footer["label"],
                identity=decode_key(footer["key"]),
                key_kinds={name: ValueKind(kind) for name, kind in footer["key_kinds"].items()},
                seen_by=footer["seen_by"],
                waiting=footer["waiting"],
            )

    def write(self, slot: Slot, memory: Memory | None) -> None:
        if memory is None:
            self._delete(slot)
            return
        data = encode(
            memory.told.lazy(),
            TOLD_ROW,
            FORMAT_VERSION,
            label=memory.label,
            first_told=memory.first_told.isoformat(),
            last_told=memory.last_told.isoformat(),
            gravity=memory.urgency.value,
            coverage=asdict(memory.coverage),
            seen_by=memory.seen_by,
            waiting=memory.waiting,
            key=encode_key(memory.identity),
            key_kinds=dict(memory.key_kinds),
        )
        with data:
            self._storage.replace(_key(slot), data)

    def _delete(self, slot: Slot) -> None:
        try:
            self._storage.delete(_key(slot))
        except StorageError:  # a memory that is clear means the same as none, and a later run deletes it
            self.write(slot, Memory(pl.DataFrame(schema=TOLD_ROW), now(), now(), Urgency.CLEAR, Coverage()))
            raise


def _key(slot: Slot) -> str:
    return f"{_PREFIX}{slot.topic}/{slot.concern}.parquet"
