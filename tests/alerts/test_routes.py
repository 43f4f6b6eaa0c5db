import json

import pytest

from runner.alerts.channels.dispatch import Dispatcher
from runner.alerts.routes import notify_by, route
from runner.alerts.topics import TopicBook
from runner.config.meta import read_notify as to
from runner.config.settings import RouteRule, Settings, TopicSetting
from runner.model.meta import TopicRef
from runner.model.project import Column, Table
from tests.support.values import a_test

RULES = (
    RouteRule(to("both"), tag=("finance",), group=("core",)),
    RouteRule(to("by_tag"), tag=("finance",)),
    RouteRule(to(["ops", "data"]), path=("models/ops",)),
    RouteRule(to("by_package"), package=("vendor",)),
)
STYLE_OF = Dispatcher().style
SETTINGS = Settings("prod", routes=RULES, fallback=to("fallback"))
OWNED = Table("orders", notify=to("model"), columns={"amount": Column(to("column"))}, tags=frozenset({"finance"}))
SILENT = Table("scratch", notify=to(False))


@pytest.mark.parametrize(
    ("test", "topics"),
    [
        (a_test(meta={"notify": to("test")}, column="amount", tables=(OWNED,)), ["test"]),
        (a_test(meta={"notify": to(False)}, tables=(OWNED,)), []),
        (a_test(column="amount", tables=(OWNED,)), ["column"]),
        (a_test(column="id", tables=(OWNED,)), ["model"]),
        (a_test(tags=frozenset({"finance"}), group="core"), ["both"]),
        (a_test(tables=(Table("t", tags=frozenset({"finance"})),)), ["by_tag"]),
        (a_test(tables=(Table("t", path="models/ops/t.sql"),)), ["ops", "data"]),
        (a_test(tables=(Table("t", path="models/ops_old/t.sql"),)), ["fallback"]),
        (a_test(tables=(Table("t", package="vendor"),)), ["by_package"]),
        (a_test(tables=()), ["fallback"]),
        (a_test(tables=(OWNED, Table("t", notify=to("other")), SILENT)), ["model", "other"]),
        (a_test(tables=(SILENT,)), []),
        (a_test(tables=(SILENT, Table("t"))), ["fallback"]),
    ],
)
def test_a_test_goes_to_the_first_that_applies(test, topics):
    assert [topic.text for topic in route(test, SETTINGS).topics] == topics


BY_STORE = Table("orders", notify_by="store", columns={"note": Column(to(False))})


@pytest.mark.parametrize(
    ("test", "grouping"),
    [
        (a_test(meta={"notify_by": "own"}, tables=(BY_STORE,)), "own"),
        (a_test(meta={"notify": to("usual")}, tables=(BY_STORE,)), "store"),
        (a_test(meta={"notify_by": ""}, tables=(BY_STORE,)), ""),
        (a_test(meta={"notify": to(False)}, tables=(BY_STORE,)), ""),
        (a_test(column="note", tables=(BY_STORE,)), ""),
        (a_test(tables=(OWNED,)), "region"),
        (a_test(tables=(SILENT,)), ""),
        (a_test(tables=(SILENT, BY_STORE)), "store"),
    ],
)
def test_the_nearest_notify_by_applies_unless_something_nearer_says_false(test, grouping):
    assert notify_by(test, Settings("prod", routes=(*RULES, RouteRule(None, notify_by="region"))))[0] == grouping


def arn(name):
    return f"arn:aws:sns:us-east-1:111122223333:{name}"


@pytest.mark.parametrize("first", range(7))
def test_a_names_arn_comes_from_the_first_source_that_has_one(first):
    found = [arn(number) if number >= first else "" for number in range(7)]
    ci = json.dumps({"sns_topic_data_team": found[2], "DATA_TEAM": found[3]})
    environ = {"SNS_TOPIC_DATA_TEAM": found[0], "data_team": found[1] or "in other use", "RUN_DATA_TESTS_VARS": ci}
    settings = Settings("prod", cli_vars={"Data_Team": found[4]}, topics={"data-team": TopicSetting(found[5])})
    book = TopicBook(settings, environ, {"data_team": found[6]}, True, STYLE_OF)
    assert (book.topic(TopicRef("Data-Team")).arn, book.findings) == (arn(first), [])


@pytest.mark.parametrize("environ", [{}, {"SNS_TOPIC_FINANCE": "finance"}])
def test_a_name_without_an_arn_goes_to_the_fallback_only_where_alerts_are_sent(environ):
    for delivers, names, codes in ((True, ["fallback"], ["unresolved_topic"]), (False, ["finance"], [])):
        book = TopicBook(SETTINGS, {"SNS_TOPIC_FALLBACK": arn("f"), **environ}, {}, delivers, STYLE_OF)
        assert [topic.name for topic in book.destinations(to("finance"))] == names
        assert [finding.code for finding in book.findings] == codes


def test_one_topic_under_two_names_is_one_destination_and_an_arn_is_named_by_its_end():
    book = TopicBook(SETTINGS, {"SNS_TOPIC_A": arn("x"), "SNS_TOPIC_B": arn("x")}, {}, True, STYLE_OF)
    assert [topic.name for topic in book.destinations(to(["a", "b", arn("y")]))] == ["a", "y"]
