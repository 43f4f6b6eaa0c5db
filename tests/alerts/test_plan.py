import pytest

from runner.alerts.faults import ErrorOfTest
from runner.alerts.markup import Style
from runner.alerts.plan import FORGET, plan_alerts
from runner.alerts.topics import Topic
from tests.alerts.test_digest import FACTS, new_rows
from tests.support.values import judged, rows

TOPIC = Topic("finance", "arn")


def told(concern, topic):
    (alert,) = plan_alerts(concern, [topic], {}, FACTS, routes_are_final=True)
    return {topic.id: alert.once_sent.load()}


@pytest.mark.parametrize(("pages", "kind"), [(False, None), (True, "recovery")])
def test_an_error_that_becomes_a_failure_is_called_resolved_only_to_close_an_incident(pages, kind):
    topic = Topic("finance", "arn", style=Style(pages=pages))
    memories = told(ErrorOfTest(judged(None, status="error", message="down"), own_topic=True), topic)
    (alert,) = plan_alerts(ErrorOfTest(judged(rows(id=[1])), own_topic=True), [topic], memories, FACTS, True)
    assert (alert.item and alert.item.kind) == kind


@pytest.mark.parametrize("is_final", [True, False])
def test_a_topic_that_no_longer_gets_a_test_forgets_it_only_once_the_routes_are_final(is_final):
    memories = told(new_rows(rows(id=[1, 2])), TOPIC)
    (alert,) = plan_alerts(new_rows(rows(id=[1])), [], memories, FACTS, is_final)
    assert (alert.item, alert.before_sending is FORGET) == (None, is_final)
    assert is_final or alert.before_sending.load().told.height == 1
