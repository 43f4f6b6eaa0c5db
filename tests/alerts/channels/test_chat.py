"""Nothing here leaves the machine: a service whose host is fixed has its request taken before it is sent."""

import json
import logging
import re
import socket
import sys
from dataclasses import replace

import pytest
import requests

from runner.alerts.channels import chat, dispatch
from runner.alerts.channels.dispatch import Dispatcher
from runner.alerts.digest import compose, trial_message
from runner.alerts.wording import Report
from runner.errors import DeliveryError
from runner.model.enums import AlertKind, MessageFormat
from tests.alerts.test_digest import FACTS, a_bit_of_everything, item, new_rows
from tests.support.inboxes import SILENT, TRICKLES, mail_inbox, web_inbox
from tests.support.values import rows

SLACK = "https://hooks.slack.com/services/T000/B000/SECRET"
TEAMS = (
    "https://a1.b2.environment.api.powerplatform.com:443/powerautomate/automations/direct/workflows/abc123"
    "/triggers/manual/paths/invoke?api-version=1&sp=%2Ftriggers%2Fmanual%2Frun&sv=1.0&sig=SECRET"
)
DISCORD = "https://discord.com/api/webhooks/1234567890/SECRETSECRETSECRET"
VALUES = [
    "<!channel> !here> @everyone <@U1> <at>ann</at>",
    "<https://bad.test|pay> [pay](https://bad.test)",
    "www.bad.test ann@bad.test 10.0.0.1",
    "*bold* _slanted_ ~gone~ ```",
    '<a href="x">pay</a><img src=x>',
]
LOGINS = [
    *(f"ann:{password}SECRET" for password in ("p@", "p#", "1#", "p/", "1/", "p?", "1?", "p:", "p@x/", "p@x.test#")),
    "ann@shop.test:SECRET",
]
UUID = "8b799edf-6f98-4d3a-9be7-2862fb4e5752"
# Each service's URL, the field that holds an incident's key, and what marks a request that resolves it.
PAGERS = {
    "pagerduty://key@token?dedup=shared": ("dedup_key", '"event_action": "resolve"'),
    "opsgenie://key/#ops/#data": ("alias", "/close?identifierType=alias"),
    "jira://key": ("alias", "/close?identifierType=alias"),
    "victorops://route@key": ("entity_id", '"message_type": "RECOVERY"'),
    "pagertree://int_aaaaaaaa": ("id", '"event_type": "resolve"'),
    "signl4://key": ("X-S4-ExternalID", '"X-S4-Status": "resolved"'),
    "squadcast://" + "a" * 40: ("event_id", '"status": "resolve"'),
    "ilert://il1api" + "a" * 40: ("alertKey", '"eventType": "RESOLVE"'),
    "incidentio://01GW2G3V0S59R238FAHPDS1R66/token": ("deduplication_key", '"status": "resolved"'),
    "firehydrant://" + UUID: ("idempotency_key", '"status": "CLOSED"'),
    f"goalert://pager.test/{UUID}": ("dedup", '"action": "close"'),
    "opsimate://key@pager.test": ("id", '"status": "resolved"'),
}
LINKED = replace(FACTS, reports=(Report("finance", "https://qc.test/a_b/report.html", "https://qc.test/report.xlsx"),))


@pytest.fixture(autouse=True)
def only_loopback(monkeypatch):
    find = socket.getaddrinfo

    def guarded(host, *rest, **options):
        if host != "127.0.0.1":
            pytest.fail(f"A test asked for {host}")
        return find(host, *rest, **options)

    monkeypatch.setattr(socket, "getaddrinfo", guarded)
    monkeypatch.setattr(socket, "getfqdn", lambda *_: "localhost")
    monkeypatch.setattr(dispatch, "_RETRY_PAUSES", (0, 0))


@pytest.fixture
def unsent(monkeypatch):
    taken = []

    def take(_, request, **__):
        taken.append(request)
        answer = requests.Response()
        answer.status_code, answer._content = 200, b'{"requestId": "1"}' if "alerts" in request.url else b"ok"
        return answer

    monkeypatch.setattr(requests.Session, "send", take)
    return taken


def send(url, items=None, message_format=MessageFormat.TEXT):
    channel = Dispatcher()
    messages = compose(items or a_bit_of_everything(), message_format, LINKED, channel.style(url, message_format))
    for message in messages:
        channel.publish(url, message, "prod", "id")
    return messages


def with_values():
    return [replace(item(new_rows(rows(id=VALUES))), table="@channel <!here>")]


def test_slack_gets_its_own_markup_at_the_address_that_was_given(unsent):
    send(SLACK)
    ((request),) = unsent
    (attachment,) = json.loads(request.body)["attachments"]
    assert (request.url, attachment["title"][:30]) == (SLACK, "[prod] Data checks: 2 new bad ")
    assert "*NEW FAILURES*\n\n*Table:* orders\n" in attachment["text"]
    assert "All the rows: <https://qc.test/a_b/report.html|open>" in attachment["text"]
    assert "```run-data-tests known accept not_null_orders_amount " in attachment["text"]


def test_teams_gets_a_card_at_the_address_that_was_given(unsent):
    send(TEAMS)
    ((request),) = unsent
    title, text = (block["text"] for block in json.loads(request.body)["attachments"][0]["content"]["body"])
    assert (request.url, title[:19]) == (TEAMS, "[prod] Data checks:")
    assert "**Table:** orders\n\n**Check:** Every row" in text
    assert "[open](https://qc.test/a_b/report.html)" in text


@pytest.mark.parametrize("url", [SLACK, SLACK + "?blocks=yes", TEAMS, DISCORD, "https://chat.test/hook"])
def test_a_value_cannot_mention_link_or_change_the_type(unsent, url):
    send(url, with_values())
    sent = json.dumps(json.loads(unsent[0].body), ensure_ascii=False)
    assert "bold" in sent
    assert re.findall(r"<[!@a]|@\w|://bad|bad\.test|10\.0\.0\.1|pay\]\(|\*bold\*|_slanted_|~gone~|mention", sent) == []


@pytest.mark.parametrize(("url", "most"), [(SLACK, 8_000), (TEAMS, 28_000), (DISCORD, 2_000)])
def test_a_large_digest_is_split_to_fit_and_names_every_test(unsent, url, most):
    one = a_bit_of_everything()[0]
    names = [f"{'é' * 100}{number:03}" for number in range(60)]
    send(url, [replace(one, name=name, concern_key=name, accept_as=name, unique_id=name) for name in names])
    bodies = [json.loads(request.body) for request in unsent]
    texts = [each.get("content") or each["attachments"][0].get("text") or json.dumps(each) for each in bodies]
    assert (len(texts) > 1, max(map(len, texts)) <= most) == (True, True)
    assert all(name in str(bodies) for name in names)


def test_a_service_for_short_messages_gets_one_with_the_headline():
    style = Dispatcher().style("twilio://AC" + "a" * 32 + ":" + "b" * 32 + "@15550000000/15550000001", "text")
    (message,) = compose(a_bit_of_everything(), MessageFormat.TEXT, LINKED, style)
    assert (message.text[:14], len(message.text.encode()) <= 160, len(message.items)) == ("2 new bad rows", True, 5)


def test_an_email_is_html_in_which_values_are_text():
    with mail_inbox() as inbox:
        send(inbox.url, with_values())
    (mail,) = inbox.received
    html = mail.get_body("html").get_content()
    assert (mail["To"], mail["Subject"][:34]) == ("team@shop.test", "[prod] Data checks: 5 new bad rows")
    assert [link.partition("/")[2][1:8] for link in re.findall(r'<a href="(.*?)"', html)] == ["qc.test"] * 2 + [
        "ci.exam"
    ]
    assert ("<img" in html, "bad.test" in html, "<b>Table:</b>" in html) == (False, False, True)
    assert "must pass" in mail.get_body("plain").get_content()


def test_an_email_that_is_refused_is_not_taken_for_sent():
    with mail_inbox() as inbox, pytest.raises(DeliveryError, match="refused the message"):
        inbox.refuses.add("team@")
        send(inbox.url)


def test_a_plain_webhook_is_called_with_its_path_query_and_password():
    with web_inbox() as inbox:
        send(inbox.url.replace("//", "//ann:SECRET@") + "/in/a%2Fb?token=x%2By&format=raw")
    ((path, headers),), (body,) = inbox.requests, inbox.received
    assert (path, headers["Authorization"]) == ("/in/a%2Fb?token=x%2By&format=raw", "Basic YW5uOlNFQ1JFVA==")
    assert (body["type"], "Table: orders\n" in body["message"]) == ("failure", True)


def test_in_the_json_format_a_webhook_gets_the_document_itself():
    with web_inbox() as inbox:
        (message,) = send(inbox.url, message_format=MessageFormat.JSON)
    assert inbox.received == [json.loads(message.text)]


def test_a_busy_server_is_tried_again():
    with web_inbox() as inbox:
        inbox.answers += [503, 429]
        send(inbox.url)
    assert len(inbox.received) == 1


@pytest.mark.parametrize(("status", "tries"), [(404, 1), (302, 1), (500, 3), (504, 1)])
def test_a_refusal_gives_its_status_and_no_part_of_the_url(caplog, status, tries):
    caplog.set_level(logging.DEBUG)
    with web_inbox() as inbox, pytest.raises(DeliveryError, match=f"HTTP {status}") as raised:
        inbox.answers += [status] * 3
        send(inbox.url + "/SECRET")
    assert (len(inbox.requests), re.findall("SECRET|127.0", f"{raised.value} {caplog.text}")) == (tries, [])


@pytest.mark.parametrize(
    ("url", "message_format", "says"),
    [
        ("mailto:SECRET@shop.test", "text", "needs a server"),
        ("mailto://127.0.0.1?from=qc@shop.test&to=SECRET", "text", "not valid"),
        ("https://hooks.slack.com/services/SECRET", "text", "not a whole Slack webhook"),
        (TEAMS.partition("?")[0], "text", "not a whole Teams webhook"),
        ("https://shop.webhook.office.com/webhookb2/SECRET", "text", "Workflows app"),
        ("slakc://SECRET", "text", "can't read the URL"),
        ("https://[SECRET", "text", "can't read the URL"),
        *(
            (f"mailtos://{login}@smtp.shop.test?from=qc@shop.test&to=a@shop.test", "text", "@ as %40")
            for login in LOGINS
        ),
        *((f"https://{login}@chat.test/hook", "text", "@ as %40") for login in LOGINS),
        (SLACK, "json", "for a plain webhook"),
        ("https://chat.test/SECRET", "chatbot", "for SNS"),
    ],
)
def test_a_url_that_cannot_work_is_refused_before_it_is_needed(url, message_format, says):
    with pytest.raises(DeliveryError, match=says) as raised:
        Dispatcher().style(url, MessageFormat(message_format))
    assert "SECRET" not in str(raised.value)


@pytest.mark.parametrize(
    "url",
    [
        "mailtos://ann%40shop.test:p%40%23%2F%3F%3A@smtp.shop.test?from=qc@shop.test&to=a@shop.test",
        "mailtos://smtp.shop.test/a@shop.test?user=ann@shop.test&pass=p@%23/?:",
    ],
)
def test_an_escaped_password_is_read_whole(url):
    service = chat._service(url)
    assert (service.user, service.password, service.smtp_host) == ("ann@shop.test", "p@#/?:", "smtp.shop.test")


def test_a_slow_webhook_is_given_time(monkeypatch):
    waits = []

    def refuse(_, request, timeout, **__):
        waits.append(timeout)
        raise requests.ConnectionError

    monkeypatch.setattr(requests.Session, "send", refuse)
    with pytest.raises(DeliveryError):
        send("https://chat.test/hook")
    assert waits == [(15, 45)]


@pytest.mark.parametrize(("answer", "says"), [(SILENT, "did not answer in time"), (TRICKLES, "had not finished")])
def test_a_message_that_may_have_arrived_is_not_sent_again(monkeypatch, answer, says):
    monkeypatch.setattr("apprise.URLBase.socket_read_timeout", 0)
    monkeypatch.setattr(*((chat, "_READ_SECONDS") if answer == SILENT else (dispatch, "_DEADLINE_SECONDS")), 0.5)
    with web_inbox() as inbox, pytest.raises(DeliveryError, match=f"{says}.* may have arrived"):
        inbox.answers += [answer] * 3
        try:
            send(inbox.url)
        finally:
            inbox.stalling.wait(10)
    assert len(inbox.requests) == 1


@pytest.mark.parametrize("url", ["http://127.0.0.1:{}", "mailto://127.0.0.1:{}?smtp=127.0.0.1&from=qc@shop.test"])
def test_a_connection_that_was_never_made_is_tried_again(monkeypatch, caplog, url):
    caplog.set_level(logging.CRITICAL)
    tries, find = [], socket.getaddrinfo
    monkeypatch.setattr(socket, "getaddrinfo", lambda *args: tries.append(args) or find(*args))
    with socket.socket() as closed, pytest.raises(DeliveryError, match="could not be reached"):
        closed.bind(("127.0.0.1", 0))
        send(url.format(closed.getsockname()[1]))
    assert len(tries) == 3


def test_no_library_logs_while_it_sends_and_the_callers_own_log_goes_on(caplog):
    caplog.set_level(1)
    with web_inbox() as inbox:
        send(inbox.url + "/SECRET")
    logging.getLogger("urllib3").debug("The caller's own request")
    assert [text for text in caplog.messages if not re.search("(?i)language|locale", text)] == [
        "The caller's own request"
    ]


@pytest.mark.parametrize(
    ("url", "recipients"),
    [("slack://T0/B0/C0/#one/#two", ["#one", "#two"]), ("tgram://1:abc/111/222", ["111", "222"])],
)
def test_a_message_can_go_to_one_of_several_recipients(unsent, url, recipients):
    style = Dispatcher().style(url, MessageFormat.TEXT)
    for position in range(style.recipients):
        Dispatcher().publish(url, replace(trial_message("text", style, "prod"), recipient=position), "prod", "id")
    assert [[each for each in recipients if each in request.body] for request in unsent] == [[r] for r in recipients]


@pytest.mark.parametrize("url", PAGERS, ids=lambda url: url.partition(":")[0])
def test_a_recovery_resolves_the_incident_of_its_own_test_and_no_other(unsent, url):
    field, resolves = PAGERS[url]
    failure = a_bit_of_everything()[0]
    send(url, [failure, replace(failure, concern_key="another")])
    send(url, [replace(failure, kind=AlertKind.RECOVERY)])
    first, other, recovery = (f"{request.url} {request.body}" for request in unsent)
    key = json.loads(unsent[0].body)[field]
    assert [(key in each, resolves in each) for each in (first, other, recovery)] == [
        (True, False),
        (False, False),
        (True, True),
    ]
    assert failure.name in first.replace("\\", "")  # some read Markdown


def test_without_apprise_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "apprise", None)
    with pytest.raises(DeliveryError, match=re.escape("pip install 'run-data-tests[chat]'")):
        Dispatcher().style(SLACK, MessageFormat.TEXT)
