"""What each topic has been told: one file for each topic and concern, so that runs rarely share one."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime

from runner.alerts.decision import TOLD_SCHEMA, Gravity, Memory
from runner.alerts.topics import Topic
from runner.model.slice import Slice
from runner.model.stored_names import short_hash
from runner.state.parquet import damage_as_error, decode, encode
from runner.storage.base import Storage

FORMAT_VERSION = 1
_PREFIX = "alert_memory/"


@dataclass(frozen=True)
class Slot:
    """The place of one memory. Both parts are hashes."""

    topic: str
    concern: str

    @property
    def is_problem(self) -> bool:
        return self.concern.startswith("problem-")


def topic_id(topic: Topic) -> str:
    """By ARN: a name that comes to mean another topic has new readers, who have heard nothing."""
    return short_hash(f"{topic.arn or topic.name} {topic.format}")


def concern_id(key: str) -> str:
    return f"{key.partition(' ')[0]}-{short_hash(key, 24)}"


class MemoryStore:
    def __init__(self, storage: Storage) -> None:
        self._storage = storage

    def slots(self) -> set[Slot]:
        paths = (entry.key.removeprefix(_PREFIX).split("/") for entry in self._storage.entries(_PREFIX))
        return {
            Slot(path[0], path[1].removesuffix(".parquet"))
            for path in paths
            if len(path) == 2 and path[1].endswith(".parquet")
        }

    def read(self, slot: Slot) -> Memory | None:
        data = self._storage.open(_key(slot))
        if data is None:
            return None
        address = self._storage.address(_key(slot))
        rows, footer = decode(data, FORMAT_VERSION, address)
        with damage_as_error(address):
            return Memory(
                told=rows.select(TOLD_SCHEMA.names()).collect(),
                first_told=datetime.fromisoformat(footer["first_told"]),
                last_told=datetime.fromisoformat(footer["last_told"]),
                gravity=Gravity(footer["gravity"]),
                slice=Slice(footer["sql_hash"], footer["inputs_hash"]),
                label=footer["label"],
                key_columns=tuple(footer["key_columns"]),
            )

    def write(self, slot: Slot, memory: Memory | None) -> None:
        if memory is None:
            self._storage.delete(_key(slot))
            return
        data = encode(
            memory.told.lazy(),
            TOLD_SCHEMA,
            FORMAT_VERSION,
            label=memory.label,
            first_told=memory.first_told.isoformat(),
            last_told=memory.last_told.isoformat(),
            gravity=memory.gravity.value,
            sql_hash=memory.slice.sql_hash,
            inputs_hash=memory.slice.inputs_hash,
            key_columns=memory.key_columns,
        )
        with data:
            self._storage.replace(_key(slot), data)


def _key(slot: Slot) -> str:
    return f"{_PREFIX}{slot.topic}/{slot.concern}.parquet"
