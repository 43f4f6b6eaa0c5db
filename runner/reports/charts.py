"""The geometry of the page's charts. Shapes are SVG paths that stretch; labels are placed in percent."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, datetime
from itertools import groupby, pairwise
from operator import sub

from runner.reports.backlog import day_in_words
from runner.reports.timeline import Counts

HEIGHT = 1000
_MOST_BARS = 45
_MOST_LABELLED_BARS = 10
_LABEL_HEIGHT = HEIGHT // 10
_SPARK_STEPS = 60
_MOST_CHANGES = 8

# (layer, percent from the left, percent from the top, text)
Label = tuple[str, float, float, str]
# (percent from the left, text anchor, text, step)
AxisLabel = tuple[float, str, str, int]


@dataclass(frozen=True)
class Plot:
    """One panel of a chart."""

    steps: int
    # From the top layer down, since each is painted over the one before.
    layers: list[tuple[str, str]]
    # (percent from the top, text)
    ticks: list[tuple[float, str]]
    # Each count on its own part of a bar, if the bars are few.
    labels: list[Label]
    # Each step's total, and the height of its bar.
    sums: list[int]
    heights: list[int]

    def totals(self, axis: Sequence[AxisLabel]) -> list[Label]:
        """The total of each step that the axis names. It clears the steps beside it, where those are narrow."""
        reach = self.steps // 12
        return [
            ("total", x, _from_top(max(self.heights[max(0, at - reach) : at + reach + 1])), compact(self.sums[at]))
            for x, _, _, at in axis
        ]


def plot(series: Sequence[Counts], stacked: Sequence[str], lines: int) -> Plot:
    """`stacked` names the counts from the bottom up. `lines` is about how many grid lines to draw."""
    tops = [[sum(getattr(c, name) for name in stacked[: at + 1]) for c in series] for at in range(len(stacked))]
    highest = max(1, *tops[-1])
    interval = _round_interval(highest / (lines + 0.5)) if lines > 1 else highest
    layers, labels, below = [], [], [0] * len(series)
    floors = [0] * len(series)
    for name, values in zip(stacked, tops, strict=True):
        # One new row among thousands must still be seen.
        heights = [
            max(round(value / highest * HEIGHT), floor + HEIGHT // (20 * lines)) if value > under else floor
            for value, under, floor in zip(values, below, floors, strict=True)
        ]
        if values != below:
            layers.append((name, _bars(heights, floors) if len(series) <= _MOST_BARS else _area(heights)))
        for at, (count, height, floor) in enumerate(zip(map(sub, values, below), heights, floors, strict=True)):
            # The top layer's label goes above the bar, where there is always room.
            if count and (name == stacked[-1] or height - floor >= _LABEL_HEIGHT):
                labels.append((name, _middle(at, len(series)), _from_top(height), compact(count)))
        below, floors = values, heights
    ticks = [(round(100 - value / highest * 100, 2), compact(value)) for value in range(0, highest + 1, interval)]
    return Plot(len(series), layers[::-1], ticks, labels if len(series) <= _MOST_LABELLED_BARS else [], below, floors)


def _bars(heights: Sequence[int], floors: Sequence[int]) -> str:
    width = min(0.72, 0.2 * len(heights))
    return "".join(
        f"M{at + (1 - width) / 2:g} {HEIGHT - floor}V{HEIGHT - height}h{width:g}V{HEIGHT - floor}z"
        for at, (height, floor) in enumerate(zip(heights, floors, strict=True))
        if height > floor
    )


def _area(heights: Sequence[int]) -> str:
    outline = "".join(f"V{HEIGHT - height}h{len(list(run))}" for height, run in groupby(heights))
    return f"M0 {HEIGHT}{outline}V{HEIGHT}z"


def _round_interval(least: float) -> int:
    power = 10 ** math.floor(math.log10(max(least, 1)))
    return int(next(power * factor for factor in (1, 2, 5, 10) if power * factor >= least))


def _from_top(height: int) -> float:
    return round(100 - height / HEIGHT * 100, 2)


def _middle(at: int, steps: int) -> float:
    return round((at + 0.5) / steps * 100, 2)


def compact(value: int) -> str:
    """A count in a few characters, such as 12.3k."""
    for size, least, suffix in ((10**9, 10**9, "B"), (10**6, 10**6, "M"), (10**3, 10**4, "k")):
        if value >= least:
            return f"{value / size:.1f}".removesuffix(".0") + suffix
    return f"{value:,}"


def step_name(step: date, with_year: bool = True) -> str:
    """A step's day, or its time if the steps are the runs of one day."""
    return f"{step:%H:%M:%S}" if isinstance(step, datetime) else day_in_words(step, with_year)


def axis(steps: Sequence[date], most: int, narrow: bool = False) -> list[AxisLabel]:
    """Evenly spaced steps, with the first and last among them. If `narrow`, the others give only a day of the month."""
    count, first, last = len(steps), steps[0], steps[-1]
    years, one_month = first.year != last.year, f"{first:%Y%m}" == f"{last:%Y%m}" and not isinstance(first, datetime)
    shown = min(count, 2 if narrow and not one_month else most - 1 if years else most)
    gaps = next((n for n in range(shown - 1, 0, -1) if (count - 1) % n == 0 or count > _MOST_BARS), 1)
    ends = {} if count <= _MOST_LABELLED_BARS else {0: (0.0, "start"), count - 1: (100.0, "end")}
    labels = []
    for at in sorted({round(n * (count - 1) / gaps) for n in range(gaps + 1)}):
        name = str(steps[at].day) if narrow and 0 < at < count - 1 else step_name(steps[at], years)
        labels.append((*ends.get(at, (_middle(at, count), "middle")), name, at))
    return labels


def trend_in_words(values: Sequence[int], steps: Sequence[date]) -> str:
    """The first value, the peak and the latest changes, each with its step. The values end with the steps."""
    changes = [at for at in range(1, len(values)) if values[at] != values[at - 1]]
    named = sorted({0, values.index(max(values)), *changes[-_MOST_CHANGES:]})
    parts = []
    for before, at in pairwise([0, *named]):
        parts += ["…"] * any(before < other < at for other in changes)
        parts.append(f"{values[at]:,} ({step_name(steps[at - len(values)])})")
    return " → ".join(parts)


def sparkline(values: Sequence[int]) -> str:
    """Points in a box of 100 by 20. A long series keeps each stretch's peak, and its true end."""
    size = math.ceil(len(values) / _SPARK_STEPS)
    points = [max(values[at : min(at + size, len(values) - 1)]) for at in range(0, len(values) - 1, size)]
    points = [*(points or values[-1:]), values[-1]]
    highest = max(points) or 1
    return " ".join(
        f"{round(at / (len(points) - 1) * 100)},{round(20 - value / highest * 20, 1):g}"
        for at, value in enumerate(points)
    )
