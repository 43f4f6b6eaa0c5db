from datetime import date, timedelta

import pytest

from runner.reports import charts
from runner.reports.timeline import Counts


@pytest.mark.parametrize("count", [1, 2, 4, 7, 12, 45, 366])
def test_the_axis_names_the_first_and_last_day_and_few_between(count):
    days = [date(2025, 1, 1) + timedelta(days=n) for n in range(count)]
    labels = charts.axis(days, 5)
    assert labels[0][2].startswith("1 Jan") and labels[-1][2].startswith(f"{days[-1].day} ")
    assert len(labels) <= 5 and labels == sorted(labels)


def test_a_long_trend_names_its_start_its_peak_and_its_last_changes():
    days = [date(2025, 1, 1) + timedelta(days=n) for n in range(22)]
    said = charts.trend_in_words([5, 99, *range(18, 0, -1), 1], days)
    assert said.startswith("5 (2 Jan 2025) → 99 (3 Jan 2025) → … → 8 (14 Jan") and said.endswith("1 (21 Jan 2025)")


def test_one_new_row_among_a_million_is_drawn():
    layers = dict(charts.plot([Counts(new=1, known=1_000_000)], ["known", "tolerated", "new"], 4).layers)
    assert list(layers) == ["new", "known"] and all(layers.values())


def test_a_long_sparkline_keeps_a_spike_and_its_true_end():
    heights = [point.partition(",")[2] for point in charts.sparkline([0] * 100 + [8] + [0] * 262 + [4, 2]).split()]
    assert len(heights) <= 61 and "0" in heights and heights[-1] == "15"
