"""The story. Every number comes from a command's result, and every claim is checked before it is made."""

from __future__ import annotations

import zipfile
from dataclasses import dataclass
from pathlib import Path

from demo.cloud import Inboxes, local_aws, save_state
from demo.flights import BRANCH, PROD_MANIFEST, Flights
from demo.sandbox import check
from demo.stage import Result, Stage

FIRST_DAY, *QUIET_DAYS, LAST_DAY = "2013-02-09", "2013-02-10", "2013-02-11", "2013-02-12"
PLANES, WIND = "not_null_dim_planes_year_built", "wind_speed_is_plausible"
MEASURE, MART = "few_planes_lack_a_year", "rpt_airport_days"
DISTANCE, SPEED = "flight_distance_is_plausible", "flight_speed_is_plausible"
REGISTERED, TEMPERATURE = "fleet_planes_are_registered", "temperature_is_plausible"
_PROD = ("--env", "prod")
_HEADLINES = ("FAIL", "          new  percent_without_year", "WARN", "FORGIVEN", "PASS", "Exit")


def tell(folder: Path) -> None:
    stage = Stage(folder)
    stage.say(
        "run-data-tests on the flights that left New York in February 2013, whose faults are the data's own. "
        "The warehouse is DuckDB, and S3 and SNS are a moto server on 127.0.0.1. Building the dbt project..."
    )
    with local_aws() as inboxes:
        story = Story(stage, Flights(folder), inboxes)
        first = story.tests_fail()
        story.backlog_is_accepted(first)
        before = story.rows_get_fixed(first)
        last = story.one_row_breaks(before)
        story.one_team_is_told(first, last)
        story.why(last)
        story.reports(folder)
        save_state(folder / "state")
        story.a_pull_request_is_checked()
        story.a_bad_load_is_traced()
        story.each_airline_hears_of_its_own()
    stage.say("The state from before the made-up faults is kept, so that you can ask more:")
    stage.suggest("explain", REGISTERED, *_PROD, FLIGHTS_STATE=str(folder / "state"))


@dataclass(frozen=True)
class Story:
    stage: Stage
    flights: Flights
    inboxes: Inboxes

    def tests_fail(self) -> Result:
        self.flights.build(FIRST_DAY)
        self.stage.scene(f"{FIRST_DAY}: tests fail, and exceptions forgive some")
        run = self.stage.run("first", *_PROD, "--as-of", FIRST_DAY, "--no-notify", exit_code=1, only=_HEADLINES)
        failing, forgiven = _with_verdict(run, "fail"), _with_verdict(run, "forgiven")
        check(failing and forgiven and _rows(run, "excepted"), "some tests fail and exceptions forgive others")
        self.stage.say(
            f"dbt alone fails {sum(test['dbt_status'] == 'fail' for test in run['tests'])} of {len(run['tests'])} "
            f"tests. The exceptions in seeds/test_exceptions.csv, such as one for a blizzard, cover "
            f"{_rows(run, 'excepted'):,} rows, which forgives {len(forgiven)} tests. The other {_rows(run, 'new'):,} "
            "rows of the tests that fail or warn are a backlog that nobody will fix today."
        )
        return run

    def backlog_is_accepted(self, first: Result) -> None:
        self.stage.scene("Accept the backlog, and the run is green")
        self.stage.run("accept", "known", "accept", "--all", *_PROD, "--by", "data_team", "--reason", "Old backlog")
        run = self.stage.run("green", *_PROD, "--as-of", FIRST_DAY, only=("OK",))
        check(_rows(run, "known") == _rows(first, "new") and not _rows(run, "new"), "every new row became known")
        check(not self.inboxes.read(), "nobody was alerted")
        self.stage.say(f"The {_rows(run, 'known'):,} rows still fail, but they are known, so nobody is alerted.")

    def rows_get_fixed(self, first: Result) -> int:
        """Returns how many planes are still known."""
        self.stage.scene("More days arrive: known rows let the build go on, and old rows get fixed")
        self.stage.say("`run-data-tests build` stands in for `dbt build`, which would stop at the backlog.")
        known = [_test(first, PLANES)["rows"]["new"]]
        for day in QUIET_DAYS:
            run = self.stage.run(day, *_build(day), only=(f"FORGIVEN  {PLANES}", f"FORGIVEN  {MEASURE}", "Seeds", "OK"))
            check(self.flights.reported_through() == day, f"{MART} was built")
            check(_test(run, MEASURE)["verdict"] == "forgiven", "the measure is forgiven as it gets better")
            known.append(_shrunk(run, known[-1]))
        check(not self.inboxes.read(), "nobody was alerted")
        self.stage.say(
            f"Planes with no year go from {' to '.join(map(str, known))}. A fixed row stops being known, "
            "so it would be new if it broke again. Their share is a measure, which would be new if it got worse. "
            f"The mart {MART} is built each day, and still nobody is alerted."
        )
        return int(known[-1])

    def one_row_breaks(self, planes_before: int) -> Result:
        self.stage.scene(f"{LAST_DAY}: one new bad row stops the mart")
        run = self.stage.run(LAST_DAY, *_build(LAST_DAY), exit_code=1)
        check(_with_verdict(run, "fail") == [WIND] and _rows(run, "new") == 1, f"the one new row is in {WIND}")
        _shrunk(run, planes_before)
        held = _test(run, WIND)["held_back"] == [MART] and self.flights.reported_through() == QUIET_DAYS[-1]
        check(held, f"that row held {MART} back")
        self.stage.say(f"{MART} still ends on {QUIET_DAYS[-1]}, so its dashboard never shows that wind.")
        return run

    def one_team_is_told(self, first: Result, last: Result) -> None:
        self.stage.scene("Only that row is alerted, to the team that owns it")
        messages = self.inboxes.read()
        check([message.topic for message in messages] == ["weather", "operations"], "two teams have a message")
        message, held = messages
        named = [test["name"] for test in last["tests"] if test["name"] in message.text]
        check(named == [WIND] and "1048" in message.text, "the message has the 1,048 mph wind and no other test")
        self.stage.say(f"Every topic has a queue subscribed. Only {message.topic}'s is told of a bad row:")
        self.stage.quote(f"Subject: {message.subject}\n\n{message.text}")
        check(MART in held.text and "team weather" in held.text, "the mart's team is told why it was not built")
        self.stage.say(f"{held.topic} owns {MART}, and is told once why it has no new day:")
        self.stage.quote(f"Subject: {held.subject}\n\n{held.text.partition('WHAT TO DO')[0]}...")
        planes = _test(last, PLANES)
        self.stage.say(
            f"{_rows(last, 'known'):,} known and {_rows(last, 'excepted'):,} excepted rows failed too, and woke "
            f"nobody. The known planes have gone from {_test(first, PLANES)['rows']['new']} to "
            f"{planes['rows']['known']}."
        )

    def why(self, last: Result) -> None:
        self.stage.scene("Why did this fire?")
        answer = self.stage.run("explain", "explain", WIND, "--key", "origin=EWR", *_PROD)
        rows = [(row["status"], [told["topic"] for told in row["told"]]) for row in answer["keys"]]
        check(answer["run_id"] == last["run_id"] and rows == [("new", ["weather"])], "explain finds the alert")

    def reports(self, folder: Path) -> None:
        self.stage.scene("Reports, from the history")
        html, xlsx = self.stage.path("report.html"), self.stage.path("backlog.xlsx")
        self.stage.run("report", "report", *_PROD, "--html", html, "--xlsx", xlsx)
        page = folder / "report.html"
        check(page.exists() and WIND in page.read_text(encoding="utf-8"), "the report has the failing test")
        check(zipfile.is_zipfile(folder / "backlog.xlsx"), "the workbook was written")
        self.stage.say(f"Open {html} to see the backlog going down, and {xlsx} for the rows to fix.")

    def a_pull_request_is_checked(self) -> None:
        self.stage.scene("A pull request fails only for what it brings in")
        model, column = "models/marts/fct_weather.sql", "temperature_f,"
        # dbt reads a relative --state from the project's folder.
        places = ("--project-dir", self.stage.path(BRANCH), "--defer", "--state", f"../{PROD_MANIFEST}")
        words = ("build", "--env", "ci", "--as-of", LAST_DAY, "--select", "fct_weather", *places)
        shown = ("FAIL", "FORGIVEN", "OK", "Exit")

        self.stage.say("The environment ci has prod as its baseline. A branch adds the temperature in Celsius.")
        self.flights.edit_on_a_branch(model, column, f"{column} (temperature_f - 32) / 1.8 as temperature_c,")
        run = self.stage.run("sound-change", *words, only=shown)
        check(_test(run, WIND)["rows"]["inherited"] == 1, "the wind is inherited from prod")
        self.stage.say("Last night's wind is still bad, but prod has it too, so the check is green.")

        self.stage.say("Another branch turns the Fahrenheit column into kelvins by mistake.")
        self.flights.edit_on_a_branch(model, column, f"(temperature_f + 459.67) / 1.8 as {column}")
        run = self.stage.run("bad-change", *words, exit_code=1, only=shown)
        check(_with_verdict(run, "fail") == [TEMPERATURE], "only the temperatures fail")
        check(not self.inboxes.read(), "nobody was alerted")
        self.stage.say(f"Its {_rows(run, 'new'):,} bad temperatures fail the check, and nobody is alerted.")

    def a_bad_load_is_traced(self) -> None:
        self.stage.scene("A bad load is traced to where it began")
        flights = self.flights.load_in_metres(LAST_DAY)
        self.stage.say(
            f"This fault is made up: {flights} flights are loaded again in metres, and a plain `dbt run` follows."
        )
        words = (*_PROD, "--as-of", LAST_DAY, "--select", DISTANCE, SPEED)
        run = self.stage.run("bad-load", *words, exit_code=1)
        trace = _test(run, SPEED)["trace"]
        check(trace["folded"] and trace["cause"]["name"] == DISTANCE, "the speeds are traced to the distances")
        messages = {message.topic: message for message in self.inboxes.read()}
        check(set(messages) == {"data_team", "operations"}, "both teams were told")
        told = messages["operations"]
        check(all(each in told.text for each in ("team data_team", f"flight_date {LAST_DAY}")), "it has the cause")
        self.stage.say("Both teams are told. The one downstream hears whose the cause is, and what the rows share:")
        self.stage.quote(f"Subject: {told.subject}\n\n{told.text.partition('Flights to look at')[0]}...")

    def each_airline_hears_of_its_own(self) -> None:
        self.stage.scene("One test, and each airline hears of its own planes")
        lost = {"delta": self.flights.drop_from_registry("DL", 2), "united": self.flights.drop_from_registry("UA", 1)}
        self.stage.say(
            "This fault is made up too: the registry loses two of Delta's planes and one of United's. The config "
            f"sends the rows of {REGISTERED} by airline, which it looks up in the airlines table."
        )
        words = (*_PROD, "--as-of", LAST_DAY, "--select", REGISTERED)
        self.stage.run("airlines", *words, exit_code=1, only=("FAIL", "Sent", "Exit"))
        messages = {message.topic: message for message in self.inboxes.read()}
        planes = [plane for each in lost.values() for plane in each]
        named = {topic: [plane for plane in planes if plane in message.text] for topic, message in messages.items()}
        check(named == lost, "each airline was told of its own planes alone")
        check(all(f"--topic {topic}" in each.text for topic, each in messages.items()), "each accepts only its own")
        for topic, message in messages.items():
            self.stage.say(f"The message to {topic}:")
            self.stage.quote(f"Subject: {message.subject}\n\n{message.text.partition('WHAT TO DO')[0]}...")


def _build(day: str) -> tuple[str, ...]:
    """The seeds stand in for a loader, and are loaded already."""
    kinds = ("resource_type:model", "resource_type:test")
    return ("build", *_PROD, "--as-of", day, "--vars", f"through_day: {day}", "--select", *kinds)


def _test(run: Result, name: str) -> Result:
    return next(test for test in run["tests"] if test["name"] == name)


def _with_verdict(run: Result, verdict: str) -> list[str]:
    return [test["name"] for test in run["tests"] if test["verdict"] == verdict]


def _rows(run: Result, status: str) -> int:
    """A test that passes under its threshold has rows too, and they are no part of the backlog."""
    return sum((test["records"] or test["rows"])[status] for test in run["tests"] if test["verdict"] != "pass")


def _shrunk(run: Result, before: int) -> int:
    planes = _test(run, PLANES)
    rows = planes["rows"]
    check(rows["fixed"] and rows["known"] == before - rows["fixed"], "some planes were fixed and the rest are known")
    check(planes["snapshot"]["written"], "the fixed planes left the known rows")
    return int(rows["known"])
