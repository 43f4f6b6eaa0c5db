"""A page of 100,000 rows in Chromium. It is written, opened and searched beside one of a tenth of the rows."""

import os
import statistics
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import polars as pl

from benchmarks.measuring import OURS, Figure, run, side_by_side
from runner.model.moments import now
from runner.state.history.store import History
from runner.state.history.tables import EXCEPTIONS, FAILING_ROWS, RESULTS, RUNS, SCHEMAS, new_run_id
from runner.state.storage.locations import open_storage
from tests.support.browser import chromium, column

ROWS = int(os.environ.get("BENCHMARK_PAGE_ROWS", 100_000))
_KINDS = '{"id": "integer", "customer": "text", "amount": "number", "ordered_on": "date", "note": "text"}'
# Types a letter at a time, and gives the milliseconds until each was drawn.
_TYPE = """async ([box, text]) => {
    const took = [];
    for (let end = 1; end <= text.length; end++) {
        const started = performance.now();
        box.value = text.slice(0, end);
        box.dispatchEvent(new Event("input", {bubbles: true}));
        await new Promise((drawn) => requestAnimationFrame(() => setTimeout(drawn)));
        took.push(performance.now() - started);
    }
    return took;
}"""


def search(folder: Path, new_warehouse, rounds: int) -> Iterator[Figure]:
    sizes, work = {"all": ROWS, "tenth": ROWS // 10}, f"A page of {ROWS:,} rows"
    for name, rows in sizes.items():
        _write_state(folder / name, rows)
    report = (OURS, "report", "--env", "prod", "--html", "page.html")
    took = side_by_side(rounds, **{n: partial(run, folder / n, *report, says=f"{sizes[n]:,} new") for n in sizes})
    yield Figure(f"{work}: writing it", took["all"].seconds, "s", "a tenth of the rows", took["tenth"].seconds, 3)
    yield Figure(f"{work}: size", (folder / "all/page.html").stat().st_size / 1000, "kB")
    with chromium() as browser:
        visits = [{name: _visit(browser, folder / name, rows) for name, rows in sizes.items()} for _ in range(rounds)]
    for at, (what, most) in enumerate(
        [("opening", 2000), ("the slowest letter of a search", 500), ("a usual one", 100)]
    ):
        ours, tenth = (statistics.median(visit[name][at] for visit in visits) for name in sizes)
        yield Figure(f"{work}: {what}", ours, "ms", target=most)
        yield Figure(f"{work}: {what}", ours, "ms", "a tenth of the rows", tenth)


def _visit(browser, folder: Path, rows: int) -> tuple[float, float, float]:
    page = browser.new_page(offline=True)
    page.goto(f"{(folder / 'page.html').as_uri()}#test=amount_is_positive")
    opened = page.evaluate("performance.now()")
    letters = page.evaluate(_TYPE, [page.query_selector("#search"), f"customer_{rows - 1}"])
    if column(page, "id") != [str(rows - 1)]:
        raise RuntimeError("The search did not find the last row.")
    page.close()
    return opened, max(letters), statistics.median(letters)


def _write_state(folder: Path, rows: int) -> None:
    folder.mkdir(parents=True)
    (folder / "dbt_project.yml").write_text("name: shop\nprofile: shop\n")
    (folder / "run-data-tests.yml").write_text("environments: {prod: {state: state}}")
    started_at, at = now(), pl.int_range(rows).alias("id")
    cells = pl.struct(
        at.cast(pl.String),
        customer=pl.format("customer_{}", at),
        amount=pl.format("-{}.25", at * 13 % 900),
        ordered_on=pl.format("2024-12-{}", at % 19 + 10),
        note=pl.format("Order {} came in through the partner feed", at),
    )
    test = {"package": "shop", "test_name": "amount_is_positive", "unique_id": "test.shop.amount_is_positive"}
    counts = {"num_failing_rows": rows, "num_new": rows, "num_known": 0, "num_excepted": 0, "num_fixed": 0}
    day = {"run_date": started_at.date(), "as_of": started_at.date(), "started_at": started_at}
    datasets = {
        FAILING_ROWS: pl.DataFrame([test | {"row_status": "new", "copies": 1}]).join(
            pl.select(row_key=pl.struct(at.cast(pl.String)).struct.json_encode(), row=cells.struct.json_encode()),
            how="cross",
        ),
        RESULTS: pl.DataFrame([test | counts | {"status": "fail", "key_columns": ["id"], "column_kinds": _KINDS}]),
        EXCEPTIONS: pl.DataFrame(schema=SCHEMAS[EXCEPTIONS]),
        RUNS: pl.DataFrame([day | {"root_package": "shop", "project_tests": ["shop.amount_is_positive"]}]),
    }
    history, run_id = History(open_storage(str(folder / "state"), "prod")), new_run_id(started_at)
    for name, frame in datasets.items():
        absent = dict.fromkeys(set(SCHEMAS[name]) - set(frame.columns)) | {"run_id": pl.lit(run_id)}
        history.write(name, run_id, frame.lazy().with_columns(**absent))
