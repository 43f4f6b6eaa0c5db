"""A fault of ours goes to the engineers, and is not the business's bad data."""

import threading
from dataclasses import replace
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

import runner
from runner.model.findings import notice


@pytest.fixture
def desk(open_desk):
    """Ten known rows."""
    desk = open_desk()
    desk.bad("id <= 10")
    desk.accept(rerun=True)
    return desk


@pytest.fixture(params=["unreadable snapshot", "timeout while storing", "short read"])
def faulty(request, desk):
    if request.param == "unreadable snapshot":
        desk.broken = {"open test_known_failure"}
    elif request.param == "short read":
        desk.in_place_of_rows = lambda rows: replace(rows, values=rows.values[1:])
    else:
        desk.in_place_of_rows = lambda _: notice("rows_not_stored", "canceling statement due to statement timeout")
    return desk


def test_only_the_engineers_hear_of_rows_that_cannot_be_compared(faulty):
    test = faulty.run()
    assert (faulty.exit_code, test.verdict, test.snapshot.written) == (3, "fail", None)
    assert (faulty.heard("engineers"), faulty.heard()) == (["error"], [])
    assert faulty.notices.keys() & {"unreadable_snapshot", "rows_not_compared", "rows_not_loaded"}


def test_its_own_topic_hears_what_is_surely_new(faulty):
    faulty.bad("id <= 13")
    faulty.run()
    assert (faulty.heard(), "at least 3 must be new" in faulty.told()) == (["failure"], True)


def test_its_own_topic_hears_when_the_fault_lasts_and_when_it_ends(faulty):
    faulty.run()
    faulty.later = timedelta(hours=25)
    assert (faulty.run().verdict, faulty.heard()) == ("fail", ["error"])
    faulty.broken, faulty.in_place_of_rows = set(), None
    assert (faulty.run().verdict, faulty.heard()) == ("forgiven", ["recovery"])


def test_without_an_engineer_to_tell_its_own_topic_hears_at_once(desk):
    desk.config.write_text(desk.config.read_text().replace("errors_to: engineers", "errors_to: false"))
    with desk.failing("open test_known_failure"):
        desk.run()
    assert desk.heard() == ["error"]


@pytest.mark.parametrize(
    ("faults", "recovery"),
    [(["delete alert_memory"], ["recovery"]), (["delete alert_memory", "replace alert_memory"], [])],
    ids=["the delete fails", "every write fails"],
)
def test_a_topic_is_never_left_believing_in_a_recovery(desk, faults, recovery):
    desk.bad("id <= 11")
    desk.run()
    desk.bad("id <= 10")
    with desk.failing(*faults):
        desk.run()
    assert (desk.exit_code, desk.heard()) == (4, recovery)
    desk.bad("id <= 11")
    desk.run()
    assert desk.heard() == ["failure"] * len(recovery)


def test_an_accept_is_announced_with_who_and_until_when(desk):
    desk.bad("id <= 11")
    desk.run(), desk.accept(until="2099-01-31"), desk.run()
    assert desk.heard() == ["recovery"]
    assert "Accepted by ann, until 2099-01-31: Backlog" in desk.told()
    assert "accepted, not fixed" in desk.told()


@pytest.mark.parametrize(
    "fault",
    [
        ("state: state", "state: state\n    targt: prod"),
        ("state: state", "state: az://state"),
        ("fallback:", "max_rows: few\nfallback:"),
    ],
    ids=["an unknown key", "a bad state", "a bad shared key"],
)
def test_a_config_that_is_broken_in_one_place_tells_errors_to(desk, fault):
    desk.config.write_text(desk.config.read_text().replace(*fault))
    assert (runner.run("prod", config=desk.config).exit_code, desk.heard("engineers")) == (2, ["error"])


def test_a_config_that_cannot_be_read_tells_the_topic_in_the_variable(desk, aws, monkeypatch):
    sent = []
    monkeypatch.setattr(
        "runner.alerts.channels.sns.Sns.publish", lambda _, arn, message, *rest: sent.append((arn, message.text))
    )
    desk.config.write_text("fallback: [")
    monkeypatch.setenv("RUN_DATA_TESTS_ERRORS_TO", arn := "arn:aws:sns:us-east-1:111122223333:on-call")
    assert [runner.run("prod", config=desk.config, dry_run=dry).exit_code for dry in (True, False)] == [2, 2]
    assert [(to, "not valid YAML" in text) for to, text in sent] == [(arn, True)]


@pytest.mark.parametrize(("status", "notices"), [(200, []), (500, ["heartbeat_failed"])])
def test_the_heartbeat_is_called_after_a_finished_run_and_stays_secret(open_desk, status, notices):
    calls = []

    class Monitor(BaseHTTPRequestHandler):
        def do_GET(self):
            calls.append(self.path)
            self.send_response_only(status)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Monitor) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        desk = open_desk(heartbeat_url=f"http://127.0.0.1:{server.server_port}/hunter2")
        desk.bad("id = 1")
        desk.run(dry_run=True), desk.accept(rerun=True), desk.run()
        server.shutdown()
    assert (calls, list(desk.notices), "hunter2" in str(desk.notices)) == (["/hunter2"], notices, False)


def test_a_config_that_cannot_be_read_keeps_to_one_incident(desk, monkeypatch):
    sent = []
    monkeypatch.setattr("runner.alerts.channels.dispatch.Dispatcher.publish", lambda *given: sent.append(given[2]))
    monkeypatch.setenv("RUN_DATA_TESTS_ERRORS_TO", f"pagerduty://{'a' * 32}@key")
    desk.config.write_text("fallback: [")
    runner.run("prod", config=desk.config), runner.run("prod", config=desk.config)
    assert (len(sent), len({message.incident for message in sent})) == (2, 1)
