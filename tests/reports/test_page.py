"""The page, in a real browser."""

import json

import pytest

from tests.reports.ledger import Ledger, exception, march, result, unloaded
from tests.support.browser import column, words

TICKET = "https://tickets.example.com/7"
MARKUP = "</script></style>'\"><img src=x onerror=alert(1)>{{ 7 * 7 }}"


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
            exceptions=[
                exception("regions", 2, 1, expires_on=march(5), owner="ops"),
                exception("amounts", 20, 0, ticket=TICKET),
            ],
        )
    ledger.report()
    return ledger.html


def names(page):
    return [name.partition("_")[0] for name in page.locator(".tests th[scope=row] button:visible").all_inner_texts()]


def test_what_is_new_and_whose_it_is_comes_first(visit, report):
    page = visit(report)
    assert words(page.locator("h1")) == "1 new failing row in 1 test; 1 test could not run"
    new, broken = page.locator("#attention article").all()
    assert all(part in words(new) for part in ("For weather", "1 new row in orders, first seen 3 Mar 2026", "41"))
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
    assert len(names(page)) == 5 and page.locator(".open #rows").is_visible()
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
    assert column(page, "id") == [str(n) for n in range(9)]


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
    page.reload()
    assert brightness("color") < 50 < 200 < brightness("backgroundColor")


@pytest.mark.parametrize("width", [320, 920])
def test_a_narrow_screen_never_scrolls_sideways(visit, report, width):
    page = visit(report, viewport={"width": width, "height": 700})
    page.click("[aria-expanded]")
    page.check("#rows tbody input")
    too_wide = (
        "[document.documentElement, ...document.querySelectorAll('.card')].some(e => e.scrollWidth > e.clientWidth)"
    )
    assert page.locator("#command").is_visible()
    assert not page.evaluate(too_wide)


def test_without_scripts_some_new_rows_and_their_command_are_shown(visit, report):
    page = visit(report, java_script_enabled=False)
    assert page.locator(".detail:visible").count() == 5
    assert "41" in words(page.locator("#attention .sample")) and "known accept wind_" in words(page.locator(".tests"))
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
    page.locator(".exceptions a").click()
    assert column(page, "id") == column(page, MARKUP) == [MARKUP]
    assert (page.locator("img, footer a").count(), page.locator("script:not([type])").count()) == (0, 1)


def test_at_920_pixels_a_name_breaks_only_between_its_words(visit, ledger):
    name = "relationships_fct_subscriptions_organisation_id__identifier__ref_dim_organisations_"
    ledger.run(result(name, known=range(1200), topics=["customer_operations"]), result("b", new=[1], status="pass"))
    ledger.report()
    page = visit(ledger.html, viewport={"width": 920, "height": 700})
    lines_of_each_word = """button => [...button.childNodes].filter(node => node.data).map(node => {
        const range = document.createRange(); range.selectNode(node); return range.getClientRects().length })"""
    assert page.locator("[aria-expanded]").first.evaluate(lines_of_each_word) == [1] * 9


@pytest.mark.parametrize(
    ("known", "said"),
    [
        pytest.param([12, 59, 56], "↑ 44 since 1 Mar 2026", id="grown, though under its peak"),
        pytest.param([0, 12, 9], "↓ 3 since 2 Mar 2026", id="fallen since the first acceptance"),
        pytest.param([5, 9, 5], "rows accepted, to be fixed", id="back where it began"),
    ],
)
def test_the_known_tile_compares_with_the_start(visit, ledger, known, said):
    for count in known:
        ledger.run(result("a", known=range(count)))
    ledger.report()
    assert words(visit(ledger.html).locator(".tiles .card", has_text="Known").first) == f"Known {known[-1]} {said}"


def test_the_charts_labels_are_the_tiles_figures(visit, report):
    page = visit(report)
    labels = [page.locator(f".large .label.{name}").last.text_content() for name in ("new", "known")]
    assert labels == page.locator(".tiles .figure").all_inner_texts()[:2] == ["1", "21"]


def test_a_trend_has_numbers_and_dates(visit, report):
    test = visit(report, "#test=amounts").locator(".open")
    assert words(test.locator(".trend")) == "30 → 9 since 1 Mar"
    assert words(test.locator(".changes")) == "Failing rows: 30 (1 Mar 2026) → 20 (2 Mar 2026) → 9 (3 Mar 2026)"


def test_a_teams_chart_has_numbers_and_dates(visit, report):
    chart = visit(report).locator(".chart", has_text="finance")
    assert chart.locator(".label").all_text_contents() == ["30", "20", "9"]
    assert chart.locator(".axis text").all_text_contents() == ["1 Mar", "2", "3 Mar"]


@pytest.mark.parametrize(
    ("link", "focus"),
    [("nav [href='#exceptions']", "#exceptions h2"), ("#attention a >> nth=0", ".open [aria-expanded]")],
    ids=["a section", "a test"],
)
def test_a_link_takes_the_focus_along_and_back_returns_to_it(visit, report, link, focus):
    page = visit(report, viewport={"width": 1200, "height": 500})
    page.press(link, "Enter")
    assert page.locator(f"{focus}:focus").count() == 1 and page.evaluate("scrollY") > 500
    page.go_back()
    page.wait_for_function("() => scrollY === 0")
    assert page.locator(link).evaluate("link => link === document.activeElement")


def test_on_a_phone_an_exceptions_cells_keep_their_labels(visit, report):
    cells = visit(report, viewport={"width": 360, "height": 700}).locator(".exceptions > tbody").first.locator("td")
    labels = cells.evaluate_all("cells => cells.map(cell => getComputedStyle(cell, '::before').content)")
    assert labels == ['"Covers"', '"Owner"', '"Expires"', '"Rows"']


def view(page):
    return names(page), page.input_value("#search"), page.input_value("#topic"), page.locator(".open").count()


def test_a_reload_keeps_the_filters_the_sort_and_the_open_test(visit, report):
    page = visit(report)
    page.fill("#search", "rule")
    page.select_option("#topic", "finance")
    page.get_by_role("button", name="Test").click()
    page.get_by_role("button", name="amounts").click()
    page.fill("#row-search", "id=7")
    page.get_by_role("link", name="Backlog").click()
    assert page.url.partition("#")[2] == "search=rule&topic=finance&sort=test&test=amounts&rows=id%3D7"
    page.reload()
    assert (view(page), column(page, "id")) == ((["amounts", "broken", "clean"], "rule", "finance", 1), ["7"])


def test_back_undoes_a_filter_or_a_whole_word(visit, report):
    page = visit(report)
    at_first = view(page)
    page.locator("#search").press_sequentially("rule")
    searched = view(page)
    page.select_option("#topic", "ops")
    page.go_back()
    assert view(page) == searched != at_first
    page.go_back()
    assert view(page) == at_first


def test_a_link_to_a_test_that_is_gone_says_so(visit, report):
    assert words(visit(report, "#test=older").locator("#gone")) == "This report has no test named older."


@pytest.mark.parametrize(
    ("address", "reasons"),
    [
        ("#exceptions=soon", ["Reason 2"]),
        ("#exceptions=idle", ["Reason 20"]),
        ("#exceptions=structural", ["Reason 20"]),
        ("#exceptions=expired", []),
        ("#exceptions_of=regions", ["Reason 2"]),
        ("#exception_owner=ops", ["Reason 2"]),
        ("#exception_search=TICKETS", ["Reason 20"]),
    ],
)
def test_exceptions_can_be_filtered(visit, report, address, reasons):
    shown = visit(report, address).locator(".exceptions th[scope=row]:visible").all_inner_texts()
    assert [text.splitlines()[0] for text in shown] == reasons


def test_an_excepted_row_leads_to_its_exception_and_that_to_its_test(visit, report):
    page = visit(report, "#test=regions")
    page.click("#rows a")
    assert (words(page.locator("#exceptions-shown")), page.locator(".open").count()) == ("1 of 2", 0)
    page.locator(".exceptions a:visible").click()
    assert page.get_attribute(".open", "data-name") == "regions"


@pytest.mark.parametrize(
    ("setting", "ticket", "link"),
    [
        pytest.param("", TICKET, TICKET, id="an address"),
        pytest.param(
            "ticket_url: https://t.example.com/{ticket}/view",
            "A 1/2",
            "https://t.example.com/A%201%2F2/view",
            id="in the setting's place",
        ),
        pytest.param("ticket_url: https://tickets.example.com/", "#7", TICKET, id="at the setting's end"),
    ],
)
def test_a_ticket_is_a_link(visit, ledger, setting, ticket, link):
    ledger.config.write_text(f"{ledger.config.read_text()}\n{setting}")
    ledger.run(result("a", excepted=[1]), exceptions=[exception("a", 2, 1, ticket=ticket)])
    ledger.report()
    assert visit(ledger.html).get_attribute(".exceptions a[rel]", "href") == link
