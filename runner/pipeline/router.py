"""Routes each test to its topics, and writes their letters while the test's rows are at hand."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from runner.alerts.channels.dispatch import Dispatcher
from runner.alerts.concerns import Concern, rows_key
from runner.alerts.decision import Memory
from runner.alerts.routes import Route, route
from runner.alerts.topics import Topic, TopicBook
from runner.alerts.wording import RunFacts
from runner.dbt.profile import project_vars
from runner.errors import StorageError
from runner.model.enums import DeliveryStatus
from runner.model.findings import Finding
from runner.model.moments import now
from runner.model.project import DataTest
from runner.pipeline import provenance
from runner.pipeline.run import Run
from runner.pipeline.sender import AlertSender, PendingAlert, unreadable_memory
from runner.pipeline.spill import Spill
from runner.state.alert_memory import Slot, concern_id, topic_id
from runner.workspace import Workspace


class AlertRouter:
    """One run's topics, and what they have been told before."""

    def __init__(self, run: Run, workspace: Workspace, spill: Spill) -> None:
        settings, request = workspace.settings, run.request
        delivers = settings.deliver and not request.no_notify
        withheld = DeliveryStatus.DRY_RUN if request.dry_run else None if delivers else DeliveryStatus.DISABLED
        self._settings, channel = settings, Dispatcher()
        self._book = TopicBook(settings, os.environ, project_vars(settings), delivers, channel.style)
        self._book.destinations(settings.fallback)  # so that a fallback without an address is found before it is needed
        self.engineers = self._book.engineers()
        self._unlisted: list[Finding] = []
        try:
            slots = frozenset(workspace.memories.slots())
        except StorageError as error:
            slots, self._unlisted = frozenset(), [unreadable_memory(error)]
        self._slots_of: dict[str, list[Slot]] = defaultdict(list)
        for slot in slots:
            self._slots_of[slot.concern].append(slot)
        facts = RunFacts(settings, run.run_id, now(), provenance.ci_url())
        self.sender = AlertSender(workspace.memories, slots, facts, spill, channel.publish, withheld)

    @property
    def findings(self) -> list[Finding]:
        return [*self._book.findings, *self._unlisted]

    def route(self, test: DataTest) -> tuple[Route, tuple[Topic, ...]]:
        chosen = route(test, self._settings)
        return chosen, tuple(self._book.destinations(chosen.topics))

    def has_told(self, test: DataTest) -> bool:
        """Whether any topic remembers rows of this test."""
        return bool(self._slots_of) and concern_id(rows_key(test.key)) in self._slots_of

    def memories_of(self, test: DataTest) -> list[Memory]:
        """What the topics that were told of this test's rows remember. One that can't be read is left out."""
        found = map(self.sender.recall, self._slots_of.get(concern_id(rows_key(test.key)), ()))
        return [memory for memory in found if isinstance(memory, Memory)]

    def alerts(self, concern: Concern, topics: Sequence[Topic]) -> list[PendingAlert]:
        """Also for the topics that remember it and no longer get it. They hear nothing, and forget."""
        places = list(dict.fromkeys(topic_id(topic) for topic in topics))
        alerts = [self.sender.alert(place, concern) for place in places]
        # A topic whose address is missing from this run, as on a laptop, has not been given up.
        rerouted = self.sender.withheld is None and not self._book.findings
        for slot in self._slots_of.get(concern_id(concern.key), ()) if self._slots_of else ():
            if slot.topic not in places:
                forgets = (lambda: None) if rerouted else self.sender.alert(slot.topic, concern).if_not_sent
                alerts.append(PendingAlert(slot, if_not_sent=forgets))
        return [alert for alert in alerts if alert != PendingAlert(alert.slot)]

    def sender_for(self, run: Run) -> AlertSender:
        """Once every test is judged, and it is known whether the run's rows can be accepted."""
        facts = replace(self.sender.facts, recorded=run.recorded or run.request.dry_run, origins=run.origins)
        return replace(self.sender, facts=facts)
