"""The page, in a real browser."""

import json

import pytest

from tests.reports.ledger import Ledger, exception, march, result, unloaded
from tests.support.browser import chromium

MARKUP = "</script></style>'\"><img src=x onerror=alert(1)>{{ 7 * 7 }}"


@pytest.fixture(scope="module")
def browser():
    with chromium() as opened:
        yield opened


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    ledger = Ledger(tmp_path_factory.mktemp("page"))
    wide = {"id": "41", **{f"column_{n}": "wide " * 30 for n in range(12)}}
    for left in (30, 20, 9):
        ledger.run(
            result("amounts", known=range(left), num_fixed=10),
            result("regions", known=range(12), excepted=[99], topics=["ops"], description="Parcels have a region."),
            result("wind_" + "x" * 90, new=[wide] if left == 9 else [], topics=["weather"]),
            result("clean"),
            unloaded("broken", "error", notes=["No such table"]),
            exceptions=[exception("regions", 2, 1, expires_on=march(5)), exception("regions", 3, 0)],
        )
    ledger.report()
    return ledger.html


@pytest.fixture
def visit(browser):
    """Any request but the page's own, any console message and any dialog fails the test."""
    surprises, contexts = [], []

    def opened(path, **options):
        contexts.append(browser.new_context(offline=True, **options))
        page = contexts[-1].new_page()
        page.set_default_timeout(15_000)
        page.on("request", lambda request: request.url == path.as_uri() or surprises.append(request.url))
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda what: surprises.append(str(what)))
        page.goto(path.as_uri())
        return page

    yield opened
    for context in contexts:
        context.close()
    assert surprises == []


def names(page):
    return [name.partition("_")[0] for name in page.locator(".tests th[scope=row] button:visible").all_inner_texts()]


def words(locator):
    return " ".join(locator.inner_text().split())


def test_what_is_new_and_whose_it_is_comes_first(visit, report):
    page = visit(report)
    assert words(page.locator("h1")) == "1 new failing row in 1 test"
    new, broken = page.locator("#attention article").all()
    assert all(part in words(new) for part in ("For weather", "1 new row in orders since 3 Mar 2026", "41"))
    assert "No such table" in words(broken)
    assert page.locator(".chart h3").all_inner_texts() == ["All topics", "weather", "ops", "finance"]
    assert "2 days" in words(page.locator(".tests > tbody", has_text="amounts"))
    assert page.locator(".exceptions .pill").all_inner_texts() == ["2 days left", "Covers nothing"]


def test_search_filter_and_sort(visit, report):
    page = visit(report)
    assert names(page) == ["wind", "broken", "regions", "amounts", "clean"]
    page.fill("#search", "PARCELS orders")
    assert (names(page), words(page.locator("#shown"))) == (["regions"], "1 of 5")
    page.fill("#search", "nothing like it")
    assert page.locator("#none").is_visible()
    page.fill("#search", "")
    page.select_option("#verdict", "attention")
    assert names(page) == ["wind", "broken"]
    page.select_option("#topic", "finance")
    assert names(page) == ["broken"]
    page.locator("#attention a").first.click()
    assert len(names(page)) == 5 and page.locator("#test-1 .sample").is_visible()
    page.get_by_role("button", name="Known").first.click()
    assert names(page)[:2] == ["regions", "amounts"]
    page.get_by_role("button", name="Test").click()
    page.get_by_role("button", name="Test").click()
    assert names(page) == ["wind", "regions", "clean", "broken", "amounts"]


def test_the_keyboard_is_enough(visit, report):
    page = visit(report)

    def tab_to(selector):
        for _ in range(30):
            page.keyboard.press("Tab")
            if page.locator(f"{selector}:focus").count():
                return
        pytest.fail(f"Tab does not reach {selector}")

    tab_to(".large .plots")
    page.keyboard.press("ArrowLeft")
    assert words(page.locator(".large figcaption")) == "All topics 2 Mar 2026 0 new 32 known 1 excepted"
    page.keyboard.press("/")
    page.keyboard.type("amounts")
    tab_to(".tests thead button")
    page.keyboard.press("Enter")
    assert page.locator("[aria-sort=ascending]").count() == 1
    tab_to("[aria-expanded]")
    page.keyboard.press("Space")
    assert page.locator(".detail:visible .sample td:last-child").all_inner_texts() == [str(n) for n in range(9)]


def test_the_pointer_reads_a_day_off_the_chart(visit, report):
    page = visit(report)
    page.locator(".large .plots").hover(position={"x": 60, "y": 60})
    assert words(page.locator(".large figcaption")) == "All topics 1 Mar 2026 0 new 42 known 1 excepted"


def test_dark_follows_the_system_until_the_button_is_pressed(visit, report):
    page = visit(report, color_scheme="dark")

    def brightness(name):
        return page.evaluate("name => Number(getComputedStyle(document.body)[name].match(/\\d+/)[0])", name)

    assert brightness("backgroundColor") < 50 < 200 < brightness("color")
    page.click("#theme")
    assert brightness("color") < 50 < 200 < brightness("backgroundColor")


@pytest.mark.parametrize("width", [320, 920])
def test_a_narrow_screen_never_scrolls_sideways(visit, report, width):
    page = visit(report, viewport={"width": width, "height": 700})
    page.click("#test-1 button")
    too_wide = (
        "[document.documentElement, ...document.querySelectorAll('.card')].some(e => e.scrollWidth > e.clientWidth)"
    )
    assert page.locator("#test-1 .sample").is_visible()
    assert not page.evaluate(too_wide)


def test_without_scripts_the_rows_are_all_shown(visit, report):
    page = visit(report, java_script_enabled=False)
    assert page.locator(".detail:visible").count() == 5
    assert not page.locator("#search").is_visible()


def test_users_text_stays_text(visit, ledger):
    everywhere = dict.fromkeys(("description", "table_name", "category"), MARKUP)
    ledger.run(
        result(MARKUP, new=[{"id": MARKUP, MARKUP: MARKUP}], topics=[MARKUP], notes=[MARKUP], **everywhere),
        result("other", known=[1]),
        exceptions=[exception(MARKUP, 2, 0, **dict.fromkeys(("scope", "reason", "owner", "ticket"), MARKUP))],
        problems=json.dumps([{"code": "x", "message": MARKUP, "file": None, "line": None}]),
        root_package=MARKUP,
        ci_url="javascript:alert(1)",
    )
    ledger.report()
    page = visit(ledger.html)
    page.select_option("#topic", MARKUP)
    assert words(page.locator("#shown")) == "1 of 2"
    assert words(page.locator("#attention h2")) == MARKUP and MARKUP in page.title()
    assert (page.locator("img, footer a").count(), page.locator("script").count()) == (0, 1)
