"""What a reader who does not know dbt is told: the rule, the values that broke it, and an end that is near."""

from dataclasses import replace
from datetime import timedelta

import pytest

import runner
from runner.alerts.descriptions import what_it_checks
from runner.alerts.digest import compose
from runner.model.enums import MessageFormat
from tests.alerts.test_digest import FACTS, item, new_rows
from tests.support.desk import Desk
from tests.support.values import a_test, rows

BROKEN = "select id from {orders} where amount < 0 or note = 'bad'"


@pytest.fixture
def desk(tmp_path, monkeypatch):
    desk = Desk(tmp_path, monkeypatch, BROKEN)
    desk.sql("create or replace table orders as from (values (1, -5, 'ok'), (2, 5, 'bad')) t(id, amount, note)")
    return desk


@pytest.mark.parametrize(
    ("generic", "column", "arguments", "says"),
    [
        ("dbt_utils.expression_is_true", None, {"expression": "paid <=\n total"}, "Every row must have paid <= total."),
        ("dbt_utils.expression_is_true", "amount", {"expression": "> 0"}, "Every row must have amount > 0."),
        ("dbt_utils.accepted_range", "age", {"min_value": 0, "inclusive": False}, "age must be over 0."),
        (
            "dbt_expectations.expect_column_values_to_be_between",
            "age",
            {"min_value": 0, "max_value": 9, "row_condition": "is_child"},
            "age must be at least 0 and at most 9. This is for rows with is_child.",
        ),
        ("relationships", "sku", {"to": "source('shop', 'items')"}, "Every sku must exist in items."),
        ("relationships", "sku", {"to": "ref('items', v=2)"}, "Every sku must exist in items."),
        (
            "is_even",
            "size",
            {"column_name": "size", "but_for": [1, 3]},
            "size must pass the check 'is even' (but for: 1, 3).",
        ),
        ("accepted_values", "email", {"values": ["ann@example.com"]}, "email must be one of a list of allowed values."),
        (
            "dbt_utils.expression_is_true",
            None,
            {"expression": "Email != 'ann@example.com'"},
            "The data must pass the check 'expression is true'.",
        ),
    ],
)
def test_a_generic_is_worded_with_its_arguments_unless_they_may_be_personal(generic, column, arguments, says):
    test = a_test("check", generic=generic, column=column, arguments=arguments, pii_columns=frozenset({"email"}))
    assert what_it_checks(test) == says


def test_a_digest_has_the_values_that_broke_the_rule_and_a_log_does_not(desk):
    result = runner.run("prod", config=desk.config)
    assert desk.inbox["finance"][0]["tests"][0]["samples"] == [{"id": "1", "amount": "-5"}, {"id": "2", "note": "bad"}]
    assert '"samples": [{"id": "1"}, {"id": "2"}]' in result.notifications[0].message


def test_a_personal_value_is_not_shown(desk):
    desk.table = replace(desk.table, pii_columns=frozenset({"amount"}))
    desk.test = replace(desk.test, tables=(desk.table,), pii_columns=desk.table.pii_columns)
    desk.run()
    assert desk.inbox["finance"][0]["tests"][0]["samples"] == [{"id": "1"}, {"id": "2", "note": "bad"}]


def test_one_reminder_comes_three_days_before_an_acceptance_ends(desk):
    desk.run()
    desk.accept(until="5d")
    last_day, heard = desk.today + timedelta(days=5), []
    desk.sql("update orders set note = 'ok'")
    for day in range(7):
        desk.later = timedelta(days=day)
        with desk.failing(*["publish"] * (day == 2)):
            desk.run()
        heard.append(desk.heard())
        if day == 3:
            assert f"1 row still fails, accepted by ann until {last_day}: Backlog" in desk.told()
    assert heard == [["recovery"], [], [], ["reminder"], [], [], ["failure"]]


def test_no_reminder_comes_on_the_day_of_the_acceptance_or_for_rows_that_are_fixed(desk):
    desk.accept(until="2d")
    desk.run()
    assert desk.heard() == []
    desk.sql("update orders set note = 'ok', amount = 1")
    desk.later = timedelta(days=1)
    desk.run()
    assert desk.heard() == []


def test_the_link_to_accept_comes_before_the_command():
    facts = replace(FACTS, settings=replace(FACTS.settings, accept_url="https://example.com/accept"))
    (message,) = compose([item(new_rows(rows(id=[1])))], MessageFormat.TEXT, facts)
    assert 0 < message.text.index("https://example.com/accept") < message.text.index("run-data-tests known accept")
