"""What each topic has been told: one file for each topic and concern, so that runs rarely share one."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from datetime import datetime

import polars as pl

from runner.alerts.decision import TOLD_ROW, Memory, Urgency
from runner.alerts.topics import Topic
from runner.errors import StorageError
from runner.model.coverage import Coverage
from runner.model.moments import now
from runner.model.stored_names import short_hash
from runner.state import holds
from runner.state.parquet import damage_as_error, decode, encode, with_later_columns
from runner.state.storage.base import Storage

FORMAT_VERSION = 2
_ADDED_IN_2 = ("gaps", "places", "slice_window")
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
    """By address: a name that comes to mean another topic has new readers, who have heard nothing."""
    return short_hash(f"{topic.readers} {topic.format}")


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
            if len(path) == 2 and f"{_PREFIX}{path[0]}/" != holds.PREFIX and path[1].endswith(".parquet")
        }

    def read(self, slot: Slot) -> Memory | None:
        data = self._storage.open(_key(slot))
        if data is None:
            return None
        address = self._storage.address(_key(slot))
        rows, footer = decode(data, FORMAT_VERSION, address)
        with damage_as_error(address):
            first_format = footer["format_version"] == 1
            label, seen_by = footer["label"], footer.get("seen_by")
            if first_format and slot.is_problem:  # it kept both in the label
                label, _, seen_by = label.partition(" ")
            return Memory(
                told=with_later_columns(rows, TOLD_ROW, _ADDED_IN_2 if first_format else ()).collect(),
                first_told=datetime.fromisoformat(footer["first_told"]),
                last_told=datetime.fromisoformat(footer["last_told"]),
                urgency=Urgency(footer["gravity"]),
                slice=Coverage(
                    footer["sql_hash"], footer["inputs_hash"], footer.get("places", ""), footer.get("window", "")
                ),
                label=label,
                seen_by=seen_by or None,
                waiting=footer.get("waiting", False),
                predates_shapes=footer.get("predates_shapes", first_format),
                key_columns=tuple(footer["key_columns"]),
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
            **asdict(memory.slice),
            seen_by=memory.seen_by,
            waiting=memory.waiting,
            predates_shapes=memory.predates_shapes,
            key_columns=memory.key_columns,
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
