import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import class_table, photo, save
from playwright.sync_api import sync_playwright

import fieldsight

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
pytestmark = pytest.mark.skipif(
    not CHROMIUM and not os.environ.get("CI"), reason="needs Chromium on the PATH"
)
HOSTILE = "<img src=x onerror=window.ran=1>"


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=["--disable-quic"])


@pytest.fixture
def visit(browser):
    page, trouble = browser.new_page(viewport={"width": 375, "height": 700}), []
    page.on("pageerror", trouble.append)
    page.on(
        "request",
        lambda request: (
            request.url.startswith(("data:", "about:"))
            or request.is_navigation_request()
            or trouble.append(request.url)
        ),
    )

    def opened(file):
        page.goto(Path(file).absolute().as_uri())
        assert page.evaluate("document.documentElement.scrollWidth") <= 375, "the page must fit a phone"
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0) && !window.ran")
        return page

    yield opened
    page.close()
    assert trouble == []


def test_a_click_on_the_matrix_filters_the_errors(visit):
    labels, predicted = (
        ["good", "good", "good", HOSTILE, HOSTILE],
        ["good", HOSTILE, HOSTILE, "good", HOSTILE],
    )
    paths = [str(save(photo(n), Path(f"불량/{n}.png"))) for n in range(5)]
    fieldsight.evaluate({"path": paths, "label": labels, "predicted": predicted}, root=".", report="r.html")
    page = visit("r.html")
    assert HOSTILE in page.inner_text(".matrix")
    assert page.locator("[data-cell] img:visible").count() == 3
    page.click("[data-filter='0-1']")
    assert "불량/3.png" in page.locator("[data-cell]:visible").inner_text()
    page.click("#show-all")
    assert page.locator("[data-cell]:visible").count() == 3


def test_a_thousand_classes_stay_usable_and_print(visit):
    rng = np.random.default_rng(0)
    truth = np.tile(np.arange(1000), 4)
    logits = rng.normal(size=(4000, 1000)) + 4 * np.eye(1000)[truth]
    result = fieldsight.evaluate(
        class_table(truth[:3000], logits[:3000], "logit"),
        validation=class_table(truth[3000:], logits[3000:], "logit"),
        report="r.html",
        resamples=50,
    )
    assert Path("r.html").stat().st_size < 2_000_000
    page = visit(result.report)
    assert (page.locator("svg").count(), page.locator("circle.chosen").count() > 0) == (4, True)
    button = page.locator("[data-filter]").first
    button.click()
    assert page.locator("[data-cell]:visible").count() == int(button.inner_text())
    page.emulate_media(media="print")
    assert page.evaluate(
        "[...document.querySelectorAll('.scroll')].every(box => box.scrollHeight <= box.clientHeight + 1)"
    )


def test_the_audit_shows_its_pictures(visit):
    for name, seed in (("a/1.png", 0), (f"{HOSTILE}/2.png", 0), ("a/3.png", 1)):
        save(photo(seed), Path("d", name))
    page = visit(fieldsight.audit("d", quick=True).report)
    assert page.locator("img").count() == 4
    assert HOSTILE in page.inner_text("h3.flag")


def test_a_result_shows_its_report_in_a_notebook(visit, fitted_once):
    Path("notebook.html").write_text(fitted_once.result._repr_html_(), encoding="utf-8")
    assert "Right on" in visit("notebook.html").frame_locator("iframe").locator(".verdict").inner_text()
