from collections import Counter
from dataclasses import astuple, replace
from datetime import date
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runner.model.meta import ExceptionScope
from runner.model.project import Table, Thresholds
from runner.model.rows import KeySource, Meaning, Shape, ValueKind
from runner.triage import known_rows as matching
from runner.triage.versions import revised
from tests.support.values import TODAY, a_exception, a_snapshot, a_test, as_snapshot, copies_in, judged, rows, tried


def counts(evaluation):
    """excepted, known, new, fixed"""
    return astuple(evaluation.counts)[1:5]


def codes(evaluation):
    return [finding.code for finding in evaluation.findings]


@pytest.mark.parametrize(
    ("thresholds", "status", "warn_error", "verdict"),
    [
        # Of 6 rows, 2 are excepted, 2 known and 2 new, so 4 count.
        ({}, "fail", False, "fail"),
        ({"error_if": ">3"}, "fail", False, "fail"),
        ({"error_if": ">4"}, "fail", False, "warn"),
        ({"error_if": ">= 4"}, "fail", False, "fail"),
        ({"error_if": ">4"}, "fail", True, "fail"),
        ({"error_if": ">4", "warn_if": "> 4"}, "fail", False, "forgiven"),
        ({"error_if": ">4", "warn_if": "> 4"}, "fail", True, "forgiven"),
        ({"severity_is_error": False}, "warn", False, "warn"),
        ({"severity_is_error": False, "warn_if": ">5"}, "warn", False, "forgiven"),
        ({"error_if": "between 5 and 9"}, "fail", False, "fail"),
        ({"error_if": "=6"}, "fail", False, "fail"),
        ({"error_if": ">4", "warn_if": ">4", "fail_calc": "sum(n)"}, "fail", False, "fail"),
        ({"error_if": ">9", "warn_if": ">9"}, "pass", False, "pass"),
    ],
)
def test_thresholds_are_applied_to_known_and_new_rows(thresholds, status, warn_error, verdict):
    test = a_test(thresholds=Thresholds(**thresholds))
    exceptions = [a_exception(key="1"), a_exception(key="2")]
    evaluation = judged(rows(id=range(1, 7)), test, exceptions, a_snapshot(id=[3, 4]), status, warn_error=warn_error)
    assert (evaluation.verdict, counts(evaluation)) == (verdict, (2, 2, 2, 0))


def test_a_test_without_new_rows_is_forgiven_whatever_its_threshold():
    test = a_test(thresholds=Thresholds(fail_calc="sum(n)", error_if="<> 7"))
    assert judged(rows(id=[1]), test, snapshot=a_snapshot(id=[1])).verdict == "forgiven"


@pytest.mark.parametrize("failing", [None, rows(id=[])], ids=["status only", "fails with no rows"])
def test_without_rows_only_a_wholesale_exception_forgives(failing):
    assert judged(failing, exceptions=[a_exception(key="1")], status="fail").verdict == "fail"
    assert judged(failing, exceptions=[a_exception()], status="fail").verdict == "forgiven"
    lapsed = judged(failing, exceptions=[a_exception(expires_on=date(2026, 1, 1))], status="fail")
    assert (lapsed.verdict, codes(lapsed)) == ("fail", ["exception_expired"])


@pytest.mark.parametrize("status", ["error", "skipped"])
def test_a_test_that_did_not_complete_is_never_forgiven_and_never_shrinks(status):
    evaluation = judged(None, exceptions=[a_exception()], snapshot=a_snapshot(id=[1]), status=status)
    assert (evaluation.verdict, evaluation.revision, evaluation.counts) == (status, None, None)


def test_an_exception_applies_on_its_last_day_and_is_named_only_for_rows_that_are_new():
    last_day, lapsed = a_exception(key="1", expires_on=TODAY), date(2026, 6, 14)
    others = [a_exception(line=line, key=key, expires_on=lapsed) for line, key in ((3, "2"), (4, "3"), (5, "9"))]
    evaluation = judged(rows(id=[1, 2, 3]), exceptions=[last_day, *others], snapshot=a_snapshot(id=[3]))
    assert counts(evaluation) == (1, 1, 1, 0)
    assert [exception.line for exception in evaluation.expired] == [3]


@pytest.mark.parametrize(
    ("kind", "value", "typed", "covered"),
    [
        ("text", "007", "7", False),
        ("text", "a", "A", False),
        ("text", None, "null", False),
        ("text", "1.5", "1.50", False),
        ("number", "1.5", "1.50", True),
        ("integer", "7", "007", True),
        ("integer", "7", "seven", False),
        ("boolean", "true", "TRUE", True),
        ("date", "2026-01-31", "31/01/2026", True),
        ("timestamptz", "2026-01-31T15:00:00Z", "2026-01-31 10:00", True),
        ("timestamptz", "2026-01-31T15:00:00Z", "2026-01-31T16:00:00+01:00", True),
        ("json", '{"b": 1.0, "a": [1]}', '{"a":[1],"b":1}', True),
    ],
)
def test_an_entity_key_is_read_as_its_columns_type(kind, value, typed, covered):
    settings = {"timezone": ZoneInfo("America/New_York")}
    evaluation = judged(
        rows({"id": ValueKind(kind)}, id=[value]), exceptions=[a_exception(key=typed)], settings=settings
    )
    assert evaluation.counts.excepted == covered


def test_days_include_their_ends_follow_the_time_zone_and_never_match_null():
    test = a_test(meta={"scope": ExceptionScope(("id",), True, "at")})
    at = ["2026-03-01T04:59:59Z", "2026-03-01T05:00:00Z", "2026-03-03T04:59:59.999999Z", "2026-03-03T05:00:00Z", None]
    days = {"day_from": date(2026, 3, 1), "day_to": date(2026, 3, 2)}

    def statuses(**exception):
        failing = rows({"at": ValueKind.INSTANT}, id=[1, 2, 3, 4, 5], at=at)
        _, sorted_rows = tried(
            failing, test, [a_exception(test, **exception)], settings={"timezone": ZoneInfo("America/New_York")}
        )
        return [status == "excepted" for status in sorted_rows.marks["row_status"]]

    assert statuses(**days) == [False, True, True, False, False]
    assert statuses(day_from=days["day_from"]) == [False, True, True, True, False]
    assert statuses(day_to=days["day_to"]) == [True, True, True, False, False]
    assert statuses(key="3", **days) == [False, False, True, False, False]
    assert statuses(key="4", **days) == [False] * 5


def test_an_exception_that_can_never_match_says_why():
    test = a_test(meta={"scope": ExceptionScope(("id",), True, "day")})
    exceptions = [a_exception(test, key="1,2"), a_exception(test, day_to=TODAY)]
    assert (
        codes(judged(rows({"id": ValueKind.INTEGER}, id=[1], day=["01/02/2026"]), test, exceptions))
        == ["covers_nothing"] * 2
    )
    assert judged(rows(id=[1], day=[20260102]), test, exceptions).verdict == "forgiven"


def test_a_column_that_the_rows_lack_covers_nothing():
    undeclared = judged(rows(id=[1]), exceptions=[a_exception(key="1", entity_column="idd")])
    assert (undeclared.verdict, codes(undeclared)) == ("fail", ["unknown_entity_column"])
    test = a_test(meta={"scope": ExceptionScope(("id", "batch"))})
    needed = judged(rows(id=[1]), test, [a_exception(test, key="1", entity_column="batch")])
    unneeded = judged(rows(id=[1]), test, [a_exception(test, key="1")])
    assert [(f.code, f.is_problem, f.line) for f in needed.findings] == [("scope_drift", True, 2)]
    assert [(f.code, f.is_problem) for f in unneeded.findings] == [("scope_drift", False)]


@pytest.mark.parametrize(
    ("test", "failing", "key"),
    [
        (a_test(meta={"primary_key": ("b", "a")}), rows(id=[1], a=["é"], b=[None]), '{"a":"é","b":null}'),
        (a_test(generic="unique", column="code"), rows(unique_field=["x"], n_records=[2]), '{"code":"x"}'),
        (a_test(generic="accepted_values", column="s"), rows(value_field=[""], n_records=[2]), '{"s":""}'),
        (a_test(generic="relationships", column="c"), rows(from_field=[7]), '{"c":"7"}'),
        (a_test(generic="unique", column="code"), rows(unique_field=["x"], n=[2]), '{"n":"2","unique_field":"x"}'),
        (a_test(), rows(id=[1], other=[2]), '{"id":"1"}'),
        (a_test(meta={"ignore_columns": ("at",)}), rows(code=['"\n'], at=[2]), '{"code":"\\"\\n"}'),
    ],
)
def test_a_row_is_identified_by_the_first_rule_that_applies(test, failing, key):
    assert tried(failing, test)[1].marks["row_key"].to_list() == [key]


@pytest.mark.parametrize(("copies", "expected"), [(1, (0, 1, 0, 1)), (2, (0, 2, 0, 0)), (3, (0, 2, 1, 0))])
def test_copies_count(copies, expected):
    assert counts(judged(rows(id=[1] * copies), snapshot=a_snapshot(id=[1], copies=[2]))) == expected


@pytest.mark.parametrize(
    ("weight", "expected", "stored"), [(2, (0, 1, 0, 0), 2), (3, (0, 1, 0, 0), 3), (4, (0, 0, 1, 0), 3)]
)
def test_a_duplicate_that_grew_is_new_and_one_that_fell_stays_known_at_the_lower_weight(weight, expected, stored):
    snapshot = a_snapshot(source=KeySource.BUILT_IN, weighted=True, code=["x"], copies=[3])
    evaluation = judged(
        rows(unique_field=["x"], n_records=[weight]), a_test(generic="unique", column="code"), (), snapshot
    )
    after = revised(evaluation.revision, snapshot, snapshot) if evaluation.revision else snapshot
    assert (counts(evaluation), copies_in(after)) == (expected, {'{"code":"x"}': stored})


@pytest.mark.parametrize("known", [[1], [1, 3]])
def test_keys_with_the_same_hash_are_not_the_same_key(monkeypatch, known):
    monkeypatch.setattr(matching, "_hashed", lambda keys: keys.str.len_bytes())
    assert counts(judged(rows(id=[1, 2]), snapshot=a_snapshot(id=known))) == (0, 1, 1, len(known) - 1)


def test_a_key_of_nulls_is_never_known():
    evaluation = judged(rows(id=[None]), snapshot=a_snapshot(id=[None]))
    assert (counts(evaluation), codes(evaluation), evaluation.acceptable) == ((0, 0, 1, 0), ["no_row_identity"], False)


WHOLE = {"source": KeySource.WHOLE_ROW, "code": ["a", "a"], "at": [1, 2]}


@pytest.mark.parametrize(
    ("test", "failing"),
    [
        (a_test(), rows(code=["a", "a"], at=[1, 2], added=[8, 9])),
        (a_test(), rows(code=["a", "a"], at=[1, 2], added=[8, 9], id=[1, 2])),
        (a_test(meta={"ignore_columns": ("at",)}), rows(code=["a", "a"], at=[5, 6])),
        (a_test(meta={"primary_key": ("code",)}), rows(code=["a", "a"])),
        (
            a_test(tables=(Table("orders", primary_key=("code",), key_is_declared=True),)),
            rows(meaning=Meaning(Shape.RECORDS, ("code",), True), code=["a", "a"], at=[5, 6]),
        ),
    ],
)
def test_a_snapshots_key_stays_in_force_and_can_be_narrowed(test, failing):
    assert counts(judged(failing, test, snapshot=a_snapshot(**WHOLE))) == (0, 2, 0, 0)


@pytest.mark.parametrize("source", [KeySource.TABLE, KeySource.WHOLE_ROW])
def test_ignore_columns_narrows_neither_a_real_key_nor_to_nothing(source):
    evaluation = judged(
        rows(id=[2]), a_test(meta={"ignore_columns": ("id",)}), snapshot=a_snapshot(source=source, id=[1])
    )
    assert counts(evaluation) == (0, 0, 1, 1)


@pytest.mark.parametrize(
    ("test", "failing"),
    [
        (a_test(), rows(code=["a"])),
        (a_test(meta={"primary_key": ("code", "id")}), rows(code=["a"], at=[1], id=[1])),
        (a_test(name_is_generated=True, arguments_hash="less"), rows(code=["a"], at=[1])),
    ],
)
def test_a_snapshot_that_does_not_fit_forgives_nothing_and_is_left_alone(test, failing):
    evaluation = judged(failing, test, snapshot=a_snapshot(arguments_hash="greater", **WHOLE))
    assert (counts(evaluation), codes(evaluation), evaluation.revision) == ((0, 0, 1, 0), ["snapshot_mismatch"], None)


def test_a_format_1_snapshot_of_a_named_test_with_other_arguments_goes_on_forgiving():
    evaluation = judged(rows(id=[1]), a_test(arguments_hash="less"), snapshot=a_snapshot(arguments_hash="more", id=[1]))
    assert (evaluation.verdict, codes(evaluation)) == ("forgiven", [])


def test_a_known_row_that_is_also_excepted_is_not_fixed():
    evaluation = judged(rows(id=[1]), exceptions=[a_exception(key="1")], snapshot=a_snapshot(id=[1]))
    assert (counts(evaluation), evaluation.revision) == ((1, 0, 0, 0), None)


IDS = st.lists(st.integers(0, 6), max_size=12)


@given(failing=IDS, known=IDS.filter(bool), excepted=IDS, limit=st.integers(0, 8), order=st.randoms())
def test_what_holds_for_any_rows(failing, known, excepted, limit, order):
    test = a_test(thresholds=Thresholds(error_if=f">{limit}"))
    status = "fail" if len(failing) > limit else "warn" if failing else "pass"
    stored, seen = Counter(known), Counter(failing)
    snapshot, exceptions = (
        a_snapshot(id=stored, copies=list(stored.values())),
        [a_exception(key=str(k)) for k in excepted],
    )

    evaluation = judged(rows(id=failing), test, exceptions, snapshot, status)

    left = Counter(key for key in failing if key not in excepted)
    expected = (seen - left, left & stored, left - stored, stored - seen)
    assert counts(evaluation) == tuple(part.total() for part in expected)
    assert evaluation.counts.total == sum(counts(evaluation)[:3])
    urgency = ["pass", "forgiven", "warn", "fail"]
    assert urgency.index(evaluation.verdict) <= urgency.index(status)
    shuffled = judged(rows(id=order.sample(failing, len(failing))), test, exceptions, snapshot, status)
    assert (shuffled.counts, shuffled.verdict) == (evaluation.counts, evaluation.verdict)

    after = revised(evaluation.revision, snapshot, snapshot) if evaluation.revision else snapshot
    assert copies_in(after) == {f'{{"id":"{key}"}}': copies for key, copies in (stored & seen).items()}
    again = judged(rows(id=failing), test, exceptions, as_snapshot(after, 2), status)
    assert (again.revision, counts(again)[:3]) == (None, counts(evaluation)[:3])


def test_a_count_whose_records_could_not_be_found_is_not_forgiven():
    evaluation = judged(replace(rows(id=[]), dbt_rows=1), status="fail")
    assert (evaluation.verdict, counts(evaluation)) == ("fail", (0, 0, 1, 0))
