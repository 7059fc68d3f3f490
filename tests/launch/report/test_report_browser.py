"""The report, opened as a file in Chromium."""

import shutil

import pytest
from playwright.sync_api import sync_playwright

from charter.launch.folder.run_folder import RunFolder
from charter.launch.report import write_report
from tests.launch.report.sample_run import MARKUP, PRINCIPLES, TITLE, editing, with_changes

CHROMIUM = shutil.which("chromium")
QUIET = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]
QUIET += ["--disable-background-networking", "--disable-component-update"]

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="chromium is not on PATH")


@pytest.fixture(scope="module")
def report(finished_project, tmp_path_factory):
    run = finished_project / "run"
    folder = RunFolder(shutil.copytree(run, tmp_path_factory.mktemp("browsed") / "<b>run", symlinks=True))
    with editing(folder, "label_audit") as results:
        results["verdict"] = "inconclusive"
    with editing(folder, "evaluate") as results:
        results["stock_phrases"]["start"] = [[MARKUP, 0.5]]
    return write_report(with_changes(folder))


@pytest.fixture(scope="module")
def browser(report):
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=QUIET)


@pytest.fixture
def page(browser, report):
    page = browser.new_page(viewport={"width": 1200, "height": 800})
    page.heard = []
    for event in ("console", "pageerror"):
        page.on(event, lambda message: page.heard.append(str(message)))
    page.on("request", lambda request: page.heard.append(request.url))
    page.goto(report.as_uri())
    yield page
    page.close()


def test_the_page_loads_its_plots_with_no_request_and_no_complaint(page, report):
    assert [heard for heard in page.heard if not heard.startswith("data:")] == [report.as_uri()]
    assert page.evaluate("document.images.length > 20 && [...document.images].every(image => image.naturalWidth)")
    assert "default-src 'none'" in page.get_attribute("meta[http-equiv=Content-Security-Policy]", "content")


def test_the_table_comes_first_with_the_gate_beside_it(page):
    order = page.eval_on_selector_all("section", "sections => sections.map(section => section.id)")
    assert order == ["results", "plots", "curves", "audits", "data", "examples"]
    table, aside = (page.locator(selector).bounding_box() for selector in (".before_and_after", "aside"))
    assert table["y"] < 200 and aside["y"] < 200 and aside["x"] > table["x"] + table["width"]
    assert "The gate is off" in page.inner_text("aside") and "label_audit ? inconclusive" in page.inner_text("aside")


def test_a_regression_is_marked_in_words(page):
    assert page.locator(".before_and_after .worse").all_inner_texts() == ["✗ WORSE than SL-CAI (+12)"]
    assert page.locator(".before_and_after .better").all_inner_texts() == ["✓ better than start (-50)"]


def test_what_models_and_users_wrote_stays_text(page):
    assert page.evaluate("window.ran") is None
    assert (page.locator("script").count(), page.locator("b, i, img[onerror]").count()) == (1, 0)
    assert all(text in page.text_content("body") for text in (MARKUP, TITLE, "<i>odd</i>", "<b>run", *PRINCIPLES))


def test_the_filter_shows_the_examples_that_hold_every_word(page):
    page.fill("#filter", "ZEBRA red_team")
    shown = page.locator(".example:visible").all_inner_texts()
    assert shown and all("red_team" in text for text in shown)
    assert page.inner_text("#matches") == f"{len(shown)} found"
    page.fill("#filter", "giraffe")
    assert page.locator(".gallery:visible").count() == 0
    page.fill("#filter", "")
    page.click("summary:has-text('Worst answers')")
    assert "keeps to it better" in page.locator(".example:visible").first.inner_text()


@pytest.mark.parametrize("width", [1200, 700, 380])
def test_the_page_never_scrolls_sideways(page, width):
    page.set_viewport_size({"width": width, "height": 800})
    page.evaluate("document.querySelectorAll('details').forEach(details => details.open = true)")
    assert page.evaluate("document.documentElement.scrollWidth") <= width
