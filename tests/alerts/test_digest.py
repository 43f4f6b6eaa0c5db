import json
import os
import shlex
from dataclasses import replace
from datetime import date, timedelta
from pathlib import Path

import pytest

from runner.alerts.bad_rows import RowsOfTest, observe
from runner.alerts.channels.sns import publish_request
from runner.alerts.concerns import Section
from runner.alerts.decision import decide
from runner.alerts.digest import compose
from runner.alerts.faults import ErrorOfTest, group_problems
from runner.alerts.wording import RunFacts
from runner.config.settings import Settings
from runner.errors import DeliveryError
from runner.model.enums import MessageFormat
from runner.model.findings import Finding
from runner.model.project import Table
from runner.model.result import RowCounts
from runner.triage.evidence import Alerted
from runner.triage.origins import records_noun
from tests.support.values import NOON, a_exception, a_snapshot, a_test, judged, rows, tried

DAY = timedelta(days=1)
ARN = "arn:aws:sns:us-east-1:111122223333:finance"
FACTS = RunFacts(
    Settings("prod", footer="Questions go to the data team."),
    "20260615T120000000Z-0a1b2c3d",
    NOON,
    "https://ci.example.com/runs/42",
)


def new_rows(*arguments, told=None):
    evaluation, sorted_rows = tried(*arguments)
    alerted = Alerted(rows=told.observation.rows) if told else Alerted()
    return RowsOfTest(evaluation, observe(evaluation, sorted_rows, alerted, None, None))


def item(subject, before=None):
    memory = decide(before.observation, None, NOON - 3 * DAY, DAY).if_sent if before else None
    return subject.item(decide(subject.observation, memory, NOON, DAY), memory)


def a_bit_of_everything():
    amount = a_test("not_null_orders_amount", generic="not_null", column="amount", meta={"show_columns": ("region",)})
    lapsed = a_exception(amount, key="12", expires_on=date(2026, 6, 14), ticket="FIN-88")
    failing = rows(id=[2, 3, 9, 10, 12], region=["north", "north", "south", None, "east"], amount=[None] * 5)
    unique = a_test("unique_items_sku", generic="unique", column="sku", table_name="items")
    duplicates = new_rows(rows(unique_field=["A-1"], n_records=[3]), unique)
    status = a_test("order_status", generic="accepted_values", column="status", arguments={"values": ["open", "paid"]})
    broken = a_test("refunds_match", table_name="refunds", description="Each refund has an order.")
    problem = Finding("missing_owner", "owner is empty. Write who answers for this exception.", "seeds/e.csv", 3)
    before = new_rows(rows(id=[9]))
    return [
        item(new_rows(failing, amount, [lapsed], a_snapshot(id=[1, 2, 3]), told=before), before),
        item(duplicates, duplicates),
        item(new_rows(rows(id=[]), status), new_rows(rows(id=[5]), status)),
        item(ErrorOfTest(judged(None, broken, status="error", message='relation "refunds" does not exist'))),
        item(group_problems([problem])[0]),
    ]


@pytest.mark.parametrize(
    ("message_format", "file"), [("text", "digest.txt"), ("json", "digest.json"), ("chatbot", "chatbot.json")]
)
def test_a_digest_reads_as_its_golden_file(message_format, file):
    """UPDATE_GOLDEN=1 rewrites them. Read the change as someone would who has never heard of dbt."""
    (message,) = compose(a_bit_of_everything(), MessageFormat(message_format), FACTS)
    pretty = json.dumps(json.loads(message.text), indent=2) + "\n" if file.endswith("json") else message.text
    text = f"Subject: {message.subject}\n\n{pretty}" if message_format == "text" else pretty
    golden = Path(__file__).parent / "golden" / file
    if os.environ.get("UPDATE_GOLDEN"):
        golden.write_text(text, encoding="utf-8")
    assert (text, message.kind) == (golden.read_text(encoding="utf-8"), "error")


@pytest.mark.parametrize("message_format", list(MessageFormat))
def test_500_tests_with_long_names_make_valid_messages_that_name_each_once(message_format):
    one = item(new_rows(rows(id=["値" * 500 + str(n) for n in range(20)])))
    names = [f"検査{number:03}\n{'😀' * 200}" for number in range(500)]
    items = [replace(one, concern_key=name, name=name, accept_as=name, table=name, unique_id=name) for name in names]

    messages = compose(items, message_format, FACTS)

    assert len(messages) > 1
    assert [each.name for message in messages for each in message.items] == names
    for number, message in enumerate(messages):
        request = publish_request(ARN + ".fifo", message, "prod", str(number))
        assert len(request["Message"].encode()) <= 262_000
        assert len(request["Subject"]) < 100 and request["Subject"].isprintable()
        assert len(request["MessageDeduplicationId"]) <= 128
        assert all(each.name[:5] in message.text for each in message.items)


def test_a_json_digest_that_is_cut_to_names_still_says_which_recovery_is_no_fix():
    one = replace(item(new_rows(rows(id=[]), a_test()), new_rows(rows(id=[5]))), section=Section.FORGIVEN)
    (message,) = compose([replace(one, details=("x" * 300_000,))], MessageFormat.JSON, FACTS)
    (entry,) = json.loads(message.text)["tests"]
    assert (entry["section"], "details" in entry) == ("forgiven", False)


def test_samples_go_before_details_do():
    one = item(new_rows(rows(id=["x" * 70 + str(n) for n in range(20)])))
    one = replace(one, unique_id="")  # so that its copies are not folded into one test
    shown = [compose([one] * count, MessageFormat.TEXT, FACTS)[0].text for count in (1, 400, 1200, 3000)]
    per_test = [
        (text.count("- id=") // n, "Check:" in text) for text, n in zip(shown, (1, 400, 1200, 3000), strict=True)
    ]
    assert per_test == [(10, True), (3, True), (0, True), (0, False)]


@pytest.mark.parametrize("change", [{"text": ""}, {"text": "é" * 131_072}, {"subject": "x" * 100}, {"subject": "a\nb"}])
def test_a_message_past_the_limits_of_sns_is_not_sent(change):
    (message,) = compose(a_bit_of_everything(), MessageFormat.TEXT, FACTS)
    with pytest.raises(DeliveryError):
        publish_request(ARN, replace(message, **change), "prod", "id")


@pytest.mark.parametrize("message_format", list(MessageFormat))
@pytest.mark.parametrize(
    ("test", "failing"),
    [
        ({"meta": {"primary_key": ("email",)}}, rows(email=["secret"])),
        ({"meta": {"show_all": True}}, rows(id=[1], email=["secret"])),
        ({"generic": "unique", "column": "lower(email)"}, rows(unique_field=["secret"], n_records=[2])),
        ({"generic": "custom", "column": "email", "meta": {"show_all": True}}, rows(id=[1], bad_value=["secret"])),
    ],
)
def test_personal_data_is_in_no_format(message_format, test, failing):
    test = a_test(pii_columns=frozenset({"email"}), **test)
    lapsed = a_exception(test, key="secret", entity_column="email", expires_on=date(2026, 1, 1))
    (message,) = compose([item(new_rows(failing, test, [lapsed]))], message_format, FACTS)
    assert "***" in message.text
    assert "secret" not in message.text


def test_where_the_whole_row_is_the_key_only_the_tested_and_chosen_columns_are_shown():
    test = a_test(tables=(Table("orders"),), column="amount", meta={"show_columns": ("region",)})
    samples = item(new_rows(rows(amount=[-1], region=["north"], note=["private"]), test)).samples
    assert samples == [{"amount": "-1", "region": "north"}]


def test_users_text_stays_text():
    name = "a'; rm -rf $HOME `x`"
    failing = item(new_rows(rows(id=["1\nWHAT TO DO\x1b[2J", "``` <!channel>"]), a_test(name)))
    text = compose([failing], MessageFormat.TEXT, FACTS)[0].text
    assert (text.splitlines().count("WHAT TO DO"), "\x1b" in text) == (1, False)
    assert shlex.split(text.splitlines()[-3])[3] == name
    chat = json.loads(compose([failing], MessageFormat.CHATBOT, FACTS)[0].text)["content"]["description"]
    assert (chat.count("`"), "<!" in chat) == (6, False)


@pytest.mark.parametrize(
    ("table", "noun"),
    [("stg_orders", "orders"), ("fct_order_items_v2", "items"), ("order_status", "rows"), ("fct_weather", "rows")],
)
def test_records_are_named_after_their_table_where_that_is_clear(table, noun):
    assert records_noun(judged(rows(id=[1]), a_test(table_name=table))) == noun


def test_a_measure_is_a_failed_check_beside_the_bad_rows_and_is_told_in_words():
    bad_rows = item(new_rows(rows(id=[1, 2])))
    words = {"measure": "999 rows; at least 1,000 expected"}
    measure = replace(
        bad_rows, unique_id="items", table="items", is_measure=True, samples=[words], counts=RowCounts(1, new=1)
    )
    (message,) = compose([bad_rows, measure], MessageFormat.TEXT, FACTS)
    assert message.subject == "[prod] Data checks: 2 new bad rows in orders, 1 more failed check in items"
    assert "What it found:\n  - 999 rows; at least 1,000 expected\n" in message.text
