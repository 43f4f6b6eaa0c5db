"""Routes each test to its topics, and writes their letters while the test's rows are at hand."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from runner.alerts.concerns import Concern, rows_key
from runner.alerts.prose import RunFacts
from runner.alerts.routes import Route, route
from runner.alerts.topics import Topic, TopicBook
from runner.channels.switchboard import Switchboard
from runner.dbt.profile import project_vars
from runner.errors import StorageError
from runner.model.data_test import DataTest
from runner.model.findings import Finding
from runner.model.messages import DeliveryStatus
from runner.model.moments import now
from runner.pipeline import provenance
from runner.pipeline.courier import Courier, Letter, unreadable_memory
from runner.pipeline.run import Run
from runner.pipeline.shelf import Shelf
from runner.state.alert_memory import Slot, concern_id, topic_id
from runner.workspace import Workspace


class Post:
    """One run's topics, and what they have been told before."""

    def __init__(self, run: Run, workspace: Workspace, shelf: Shelf) -> None:
        settings, request = workspace.settings, run.request
        delivers = settings.deliver and not request.no_notify
        withheld = DeliveryStatus.DRY_RUN if request.dry_run else None if delivers else DeliveryStatus.DISABLED
        self._settings, channel = settings, Switchboard()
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
        self.courier = Courier(workspace.memories, slots, facts, shelf, channel.publish, withheld)

    @property
    def findings(self) -> list[Finding]:
        return [*self._book.findings, *self._unlisted]

    def route(self, test: DataTest) -> tuple[Route, tuple[Topic, ...]]:
        chosen = route(test, self._settings)
        return chosen, tuple(self._book.destinations(chosen.topics))

    def has_told(self, test: DataTest) -> bool:
        """Whether any topic remembers rows of this test."""
        return bool(self._slots_of) and concern_id(rows_key(test.key)) in self._slots_of

    def letters(self, concern: Concern, topics: Sequence[Topic]) -> list[Letter]:
        """Also for the topics that remember it and no longer get it. They hear nothing, and forget."""
        places = list(dict.fromkeys(topic_id(topic) for topic in topics))
        letters = [self.courier.letter(place, concern) for place in places]
        # A topic whose address is missing from this run, as on a laptop, has not been given up.
        rerouted = self.courier.withheld is None and not self._book.findings
        for slot in self._slots_of.get(concern_id(concern.key), ()) if self._slots_of else ():
            if slot.topic not in places:
                forgets = (lambda: None) if rerouted else self.courier.letter(slot.topic, concern).if_not_sent
                letters.append(Letter(slot, if_not_sent=forgets))
        return [letter for letter in letters if letter != Letter(letter.slot)]

    def courier_for(self, run: Run) -> Courier:
        """Once every test is judged, and it is known whether the run's rows can be accepted."""
        facts = replace(self.courier.facts, recorded=run.recorded or run.request.dry_run, origins=run.origins)
        return replace(self.courier, facts=facts)
