import os
import shutil

import pytest
from field_helpers import served, sql, strange
from playwright.sync_api import expect, sync_playwright

import fieldsight

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
pytestmark = [
    pytest.mark.skipif(not CHROMIUM and not os.environ.get("CI"), reason="needs Chromium on the PATH"),
    pytest.mark.usefixtures("fitted"),
]
MARKUP = "<img src=x onerror=window.ran=1>"
TOKEN = "a-token-for-this-test"
expect.set_options(timeout=20_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=["--disable-quic"])


@pytest.fixture
def visit(browser):
    """Each visit is another person's browser."""
    trouble, contexts = [], []

    def opened(client, path="/", **options):
        contexts.append(browser.new_context(viewport={"width": 375, "height": 700}, **options))
        page = contexts[-1].new_page()
        page.on("pageerror", trouble.append)
        page.on(
            "request", lambda sent: sent.url.startswith((client.url, "data:")) or trouble.append(sent.url)
        )
        page.goto(client.url + path)
        return page

    yield opened
    for context in contexts:
        context.close()
    assert trouble == []


def shows(page, number):
    expect(page.locator("#case")).to_have_attribute("data-number", str(number))


def press(page, key, then):
    page.keyboard.press(key)
    shows(page, then)


def is_loaded(page, selector):
    expect(page.locator(selector).first).to_be_visible()
    return page.locator(selector).first.evaluate("image => image.decode().then(() => image.naturalWidth > 0)")


def standing():
    return sql('SELECT "case", label FROM reviews WHERE NOT undone ORDER BY number')


def test_a_reviewer_works_by_keyboard(visit, model):
    with served(sample=0, second_opinions=0, disk_cap=4.5 * len(strange(0)) / 1e6) as client:
        for seed in range(6):
            client.decide(strange(seed), f"camera={MARKUP}".replace(" ", "%20"))
        assert sql("SELECT count(*) FROM cases") == [(4,)]
        page, suggested = visit(client), model.predict([strange(0), strange(2)]).predicted
        shows(page, 1)
        expect(page.locator("#suggestion")).to_contain_text(suggested[0])
        expect(page.locator("#reason")).to_contain_text("unlike the training images")
        expect(page.locator("#about")).to_contain_text(MARKUP)
        expect(page.locator("#notices")).to_contain_text("disk cap")
        assert all(is_loaded(page, selector) for selector in ("#picture", "#heatmap", "#similar img"))
        assert page.evaluate("document.documentElement.scrollWidth") <= 375, "the page must fit a phone"

        width = page.locator("#picture").bounding_box()["width"]
        page.keyboard.press("z")
        assert page.locator("#picture").bounding_box()["width"] == pytest.approx(2 * width)
        press(page, "1", then=2)
        assert standing() == [(1, model.classes[0])]
        press(page, "u", then=1)
        assert standing() == []
        press(page, "3", then=2)
        press(page, "s", then=3)
        press(page, "Enter", then=4)
        page.once("dialog", lambda dialog: dialog.accept())
        page.keyboard.type(f"/{MARKUP}\n")
        expect(page.get_by_text("1 that you skipped")).to_be_visible()
        press(page, "s", then=2)
        expect(page.locator("#labels button").last).to_contain_text(MARKUP)
        page.keyboard.press("x")
        expect(page.get_by_text("Nothing is waiting")).to_be_visible()
        assert standing() == [(1, model.classes[2]), (3, suggested[1]), (4, MARKUP), (2, None)]
        assert page.evaluate("window.ran") is None


def test_two_reviewers_get_different_cases_and_their_labels_feed_agreement(visit):
    with served(sample=0, second_opinions=1, token=TOKEN) as client:
        for seed in range(2):
            client("/predict", strange(seed), {"Authorization": f"Bearer {TOKEN}"})
        login = {"http_credentials": {"username": "any", "password": TOKEN}}
        shows(ann := visit(client, **login), 1)
        shows(bob := visit(client, **login), 2)
        ann.keyboard.press("1")
        expect(ann.locator("#empty")).to_be_visible()
        press(bob, "1", then=1)
        shows(ann, 2)
        for page, key in ((ann, "1"), (bob, "2")):
            page.keyboard.press(key)
            expect(page.locator("#empty")).to_be_visible()
    assert sql("SELECT state, label FROM cases") == [("disputed", None), ("labelled", "crack")]
    result = fieldsight.agreement()
    assert (result.images, len(result.raters)) == (2, 2)
    assert [dispute.votes for dispute in result.disputed] == [{"crack": 1, "good": 1}]


def test_the_monitor_page_shows_an_alarm_with_its_images(visit):
    with served() as client:
        for seed in range(60):
            client.decide(strange(seed), "camera=<b>left</b>" if seed % 2 else "camera=right")
        page = visit(client, "/monitor")
        expect(page.locator("#verdict")).to_contain_text("Drift at")
        expect(page.locator("#cameras")).to_contain_text("<b>left</b>")
        assert is_loaded(page, ".gallery img")
        assert page.locator("#trends svg").count() >= 9
        assert page.evaluate("document.documentElement.scrollWidth") <= 375
        page.get_by_text("API").click()
        expect(page.locator("body")).to_contain_text("POST /predict")
