"""One run's topics and their memories: everything that has to be read before alerts can be planned."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from runner.alerts.channels.dispatch import Dispatcher
from runner.alerts.concerns import Concern, ConcernKind
from runner.alerts.decision import Memory
from runner.alerts.plan import FORGET, LazyMemory, PlannedAlert, plan_alerts
from runner.alerts.routes import Route, route, route_of_table, topics_of
from runner.alerts.topics import Topic, TopicBook
from runner.alerts.wording import RunFacts
from runner.dbt.profile import project_vars
from runner.errors import StorageError
from runner.model.enums import DeliveryStatus
from runner.model.findings import Finding, notice
from runner.model.moments import now
from runner.model.project import DataTest, Table
from runner.pipeline import provenance
from runner.pipeline.run import Run
from runner.pipeline.spill import Spill
from runner.state.alert_memory import Slot, concern_id
from runner.workspace import Workspace


class AlertRouter:
    """Lists the memories when the run begins, and reads each at most once."""

    def __init__(self, run: Run, workspace: Workspace, spill: Spill) -> None:
        settings, request = workspace.settings, run.request
        delivers = settings.deliver and not request.no_notify
        # Why nothing is sent, or None.
        self.withheld = DeliveryStatus.DRY_RUN if request.dry_run else None if delivers else DeliveryStatus.DISABLED
        self.facts = RunFacts(settings, run.run_id, now(), provenance.ci_url())
        self.store, self.dispatcher, self._spill = workspace.memories, Dispatcher(), spill
        self._book = TopicBook(settings, os.environ, project_vars(settings), delivers, self.dispatcher.style)
        self._book.destinations(settings.fallback)  # so that a fallback without an address is found before it is needed
        self.engineers = self._book.errors_to()
        self._routes: dict[str, tuple[Route, tuple[Topic, ...]]] = {}
        self._owners: dict[str, dict[str, tuple[Topic, ...]]] = {}
        self._unreadable: list[Finding] = []
        self._read: dict[Slot, LazyMemory] = {}
        self._slots: dict[str, list[Slot]] = defaultdict(list)
        self.list_memories()

    def list_memories(self) -> None:
        """Call it again if memories have been written since the run began."""
        self._read.clear()
        self._slots.clear()
        try:
            for slot in self.store.slots():
                self._slots[slot.concern].append(slot)
        except StorageError as error:
            self._note_unreadable(error)

    @property
    def findings(self) -> list[Finding]:
        return [*self._book.findings, *self._unreadable]

    def route(self, test: DataTest) -> tuple[Route, tuple[Topic, ...]]:
        if test.unique_id not in self._routes:
            chosen = route(test, self.facts.settings)
            self._routes[test.unique_id] = chosen, tuple(self._book.destinations(chosen.topics))
        return self._routes[test.unique_id]

    def owners(self, chosen: Route) -> dict[str, tuple[Topic, ...]]:
        """The topics of each value of the route's grouping, if it has one."""
        name = chosen.grouping
        if name and name not in self._owners:
            by_value = self.facts.settings.groupings[name].notify
            self._owners[name] = {value: tuple(self._book.destinations(refs)) for value, refs in by_value.items()}
        return self._owners.get(name, {})

    def audience(self, test: DataTest) -> list[Topic]:
        """Every topic that may get some of the test's rows, the usual ones first."""
        return self._book.destinations(topics_of(self.route(test)[0], self.facts.settings))

    def topics_of_table(self, table: Table) -> list[Topic]:
        return self._book.destinations(route_of_table(table, self.facts.settings).topics)

    def is_remembered(self, concern_key: str, topic: Topic | None = None) -> bool:
        """Whether this topic, or any, has a memory of it."""
        return bool(self._slots_of(concern_key, topic))

    def memories_of(self, test: DataTest, topic: Topic | None = None) -> list[Memory]:
        """What this topic, or each, remembers of the test's rows. A memory that can't be read is left out."""
        return list(filter(None, map(self._recall, self._slots_of(ConcernKind.ROWS.key(test.key), topic))))

    def problem_memories(self) -> list[Memory]:
        """What `errors_to` remembers of problems."""
        ids = {each.id for topic in self.engineers for each in (topic, *topic.each_recipient())}
        slots = (slot for _, group in sorted(self._slots.items()) for slot in group)
        return list(filter(None, (self._recall(slot) for slot in slots if slot.is_problem and slot.topic in ids)))

    def plan(self, concern: Concern, topics: Sequence[Topic], held_back: tuple[str, ...] = ()) -> list[PlannedAlert]:
        """`plan_alerts` with the concern's memories. The rows of the plan are then moved to disk."""
        memories = {slot.topic: self._recall(slot) for slot in self._slots_of(concern.key)}
        is_final = self.withheld is None and not self._book.findings
        return [
            replace(
                alert,
                before_sending=alert.before_sending and self._spilled(alert.before_sending),
                once_sent=self._spilled(alert.once_sent) if alert.once_sent and self.withheld is None else None,
            )
            for alert in plan_alerts(concern, topics, memories, self.facts, is_final, held_back)
        ]

    def _slots_of(self, concern_key: str, topic: Topic | None = None) -> Sequence[Slot]:
        slots = self._slots.get(concern_id(concern_key), ()) if self._slots else ()
        if topic is None or not slots:
            return slots
        ids = {each.id for each in (topic, *topic.each_recipient())}
        return [slot for slot in slots if slot.topic in ids]

    def _recall(self, slot: Slot) -> Memory | None:
        if slot not in self._read:
            try:
                self._read[slot] = self._spilled(LazyMemory.of(self.store.read(slot)))
            except StorageError as error:
                self._read[slot] = FORGET
                self._note_unreadable(error)
        return self._read[slot].load()

    def _spilled(self, memory: LazyMemory) -> LazyMemory:
        return memory if memory is FORGET else replace(memory, told=self._spill.put(memory.told.collect()))

    def _note_unreadable(self, error: StorageError) -> None:
        message = f"What was sent before is not known, so it may be sent again. {error}"
        self._unreadable.append(notice("unreadable_memory", message))
