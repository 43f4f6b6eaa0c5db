from collections import Counter
from datetime import timedelta
from types import SimpleNamespace

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from runner.alerts.bad_rows import RowsOfTest, alerted_rows, observe
from runner.alerts.decision import COUNT_KEY, NO_KEY, Observation, Urgency, decide, digests
from runner.alerts.plan import plan_alerts
from runner.alerts.topics import Topic
from runner.alerts.wording import RunFacts
from runner.config.settings import Settings
from runner.errors import DeliveryError
from runner.model.coverage import Coverage, Filters
from runner.model.rows import KeySource, RowIdentity
from runner.pipeline.sender import AlertSender
from runner.state.alert_memory import MemoryStore
from runner.state.storage.folder import Folder
from tests.support.values import NOON, a_exception, a_snapshot, rows, tried

DAY = timedelta(hours=24)
OTHER = {"coverage": Coverage("other sql", window=Filters("other rule", ("region",)).to_json())}
FIRST = Coverage("sql", window=Filters("rule").to_json())


def seen(keys, urgency=None, unresolved="", **fields):
    """Each letter is one copy of a key. `unresolved` are the keys that a look-up found to be still bad."""
    copies = Counter(keys)
    frame = pl.DataFrame(
        [list(copies), list(copies.values())], {"row_key": pl.String, "copies": pl.Int64}, orient="col"
    ).with_columns(gaps=pl.lit(None, pl.String))
    usual = {"coverage": FIRST, "identity": RowIdentity(("id",), KeySource.TABLE)}
    urgency, unresolved = (
        urgency or (Urgency.FAILING if keys else Urgency.CLEAR),
        pl.Series([*unresolved], dtype=pl.String),
    )
    return Observation(urgency, frame, unresolved=unresolved, **usual | fields)


def concern_of(evaluation, sorted_rows, *memories):
    return RowsOfTest(evaluation, observe(evaluation, sorted_rows, alerted_rows(memories, None), None, None))


# Each step is the hour, what the run saw, what it should decide, and optionally that it was not sent.
STORIES = {
    "new rows go at once": [(0, seen("a"), "failure"), (0, seen("ab"), "failure"), (0, seen("ab"), None)],
    "the same count of other rows": [(0, seen("a"), "failure"), (1, seen("b"), "failure")],
    "another copy": [(0, seen("aa"), "failure"), (1, seen("a"), None), (2, seen("aa"), "failure")],
    "a reminder after nine tenths": [
        (0, seen("ab"), "failure"),
        (21.5, seen("a"), None),
        (21.6, seen("a"), "reminder"),
        (23, seen("a"), None),
    ],
    "one recovery": [(0, seen(""), None), (0, seen("a"), "failure"), (1, seen(""), "recovery"), (2, seen(""), None)],
    "a relapse": [(0, seen("ab"), "failure"), (1, seen("a"), None), (2, seen("ab"), "failure")],
    "a failed publish": [(0, seen("a"), "failure", False), (0, seen("a"), "failure")],
    "no recovery from what was never told": [(0, seen("a"), "failure", False), (0, seen(""), None)],
    "a failed recovery": [(0, seen("a"), "failure"), (1, seen(""), "recovery", False), (2, seen(""), "recovery")],
    "a relapse after a silent run": [
        (0, seen("a"), "failure"),
        (1, seen(""), "recovery", False),
        (2, seen("a"), "failure"),
    ],
    "a warning becomes a failure": [(0, seen("a", Urgency.WARNING), "failure"), (1, seen("a"), "failure")],
    "out of view": [(0, seen("a"), "failure"), (1, seen("", unresolved="a", **OTHER), None), (2, seen("a"), None)],
    "a relapse under another filter": [
        (0, seen("a"), "failure"),
        (1, seen("", **OTHER), "recovery"),
        (2, seen("a", **OTHER), "failure"),
    ],
    "two jobs with two filters": [
        (0, seen("aaa"), "failure"),
        (1, seen("a", unresolved="a", **OTHER), None),
        (2, seen("aaa"), None),
        (3, seen("a", unresolved="a", **OTHER), None),
        (4, seen("aaaa", **OTHER), "failure"),
    ],
    "no recovery while another job's row is still bad": [
        (0, seen("a"), "failure"),
        (1, seen("b", unresolved="a", **OTHER), "failure"),
        (2, seen("", unresolved="a", **OTHER), None),
        (3, seen(""), "recovery"),
    ],
    "an empty table": [(0, seen("a"), "failure"), (1, seen("", in_doubt=True), None), (2, seen("a"), "failure")],
    "--shrink": [(0, seen("a"), "failure"), (1, seen("", holds_lifted=True, **OTHER), "recovery")],
}


@pytest.mark.parametrize("story", STORIES)
def test_when_a_topic_is_told(story):
    memory = None
    for hour, observation, expected, *not_sent in STORIES[story]:
        decision = decide(observation, memory, NOON + timedelta(hours=hour), DAY)
        assert decision.kind == expected, f"at hour {hour}"
        memory = decision.if_sent if decision.kind and not not_sent else decision.if_not_sent


def test_never_means_no_reminder_and_an_unchanged_failure_needs_no_write():
    memory = decide(seen("ba"), None, NOON, None).if_sent
    decision = decide(seen("ab"), memory, NOON + 999 * DAY, None)
    assert decision.kind is None
    assert decision.if_not_sent is memory


@pytest.mark.parametrize(
    ("key", "in_dbts_unit"), [({}, 6), ({"weighted": True}, 3), ({"value_columns": ("status",)}, 2)]
)
def test_told_rows_are_compared_with_a_count_in_dbts_unit(key, in_dbts_unit):
    told = [f'{{"id":"{number}","status":"{status}"}}' for number, status in enumerate("aab")] * 2
    memory = decide(seen(told, identity=RowIdentity(("id", "status"), KeySource.TABLE, **key)), None, NOON, DAY).if_sent

    def kind(count, counts_rows=True):
        by_status = seen([COUNT_KEY] * count, identity=NO_KEY, by_status=True, counts_rows=counts_rows)
        return decide(by_status, memory, NOON, DAY).kind

    assert [kind(in_dbts_unit), kind(in_dbts_unit + 1), kind(1, counts_rows=False)] == [None, "failure", "failure"]


def test_digests_never_change():
    assert digests(pl.Series(['{"id":"7"}'])).to_list() == ["718dd1474a6f8f68469a7ff3"]


@pytest.mark.parametrize(
    ("later", "says"),
    [
        (tried(rows(id=[])), "The rows were fixed."),
        (tried(None, status="pass", failures=2), "under the check's threshold."),
        (tried(rows(id=[9]), snapshot=a_snapshot(id=[9])), "2 fixed."),
        (tried(rows(id=[1]), snapshot=a_snapshot(id=[1])), "1 fixed; 1 accepted as known."),
        (tried(rows(id=[1, 2]), exceptions=[a_exception(key="1"), a_exception(key="2")]), "2 covered by an exception."),
        (tried(rows(id=[1]), status="warn"), "1 fixed; 1 still failing, under the check's threshold."),
    ],
)
def test_a_recovery_says_what_became_of_the_rows(later, says):
    memory = decide(concern_of(*tried(rows(id=[1, 2]))).observation, None, NOON, DAY).if_sent
    concern = concern_of(*later, memory)
    assert concern.item(decide(concern.observation, memory, NOON, DAY), memory).details[0].endswith(says)


STEP = st.tuples(
    st.none() | st.lists(st.integers(0, 3), max_size=5),  # None: the same rows fail
    st.sampled_from([0, 1, 12, 24]),
    st.sampled_from(["run", "run", "accept", "publish fails"]),
)


@settings(max_examples=40)
@given(st.lists(STEP, min_size=4, max_size=10))
def test_every_new_row_is_told_and_nothing_is_told_twice_too_soon(tmp_path_factory, steps):
    memories = MemoryStore(Folder(tmp_path_factory.mktemp("state")))
    topic = Topic("finance", "arn")
    now, last_sent, failing, known, heard = NOON, None, Counter(), Counter(), Counter()
    for changed, hours, action in steps:
        now += timedelta(hours=hours)
        failing = failing if changed is None else Counter(changed)
        known = Counter(failing) if action == "accept" else known & failing
        new = Counter({key: copies for key, copies in failing.items() if copies > known[key]})
        heard &= new
        published = []

        def publish(arn, message, env, message_id, action=action, published=published):
            if action == "publish fails":
                raise DeliveryError("down")
            published.append(message)

        snapshot = a_snapshot(id=known, copies=list(known.values())) if known else None
        concern = concern_of(
            *tried(rows(id=failing.elements()), snapshot=snapshot), *map(memories.read, memories.slots())
        )
        facts, stored = RunFacts(Settings("prod"), "run", now), {s.topic: memories.read(s) for s in memories.slots()}
        plan = plan_alerts(concern, [topic], stored, facts, routes_are_final=True)
        AlertSender(memories, SimpleNamespace(publish=publish), facts).send([topic], plan)

        news = new - heard
        if news and action != "publish fails":
            assert {str(key) for key in news} <= {sample["id"] for sample in published[0].items[0].samples}
        if published and new:
            assert news or now - last_sent >= 0.9 * DAY
            heard, last_sent = new, now
