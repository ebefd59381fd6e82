"""The page, in a real Chromium."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.serve.asking import column, search

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
# No name resolves, so the browser can reach nothing but the test's server.
OFFLINE = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server"]
DROP = """bytes => {
  const dataTransfer = new DataTransfer();
  dataTransfer.items.add(new File([new Uint8Array(bytes)], "<i>dropped</i>.png"));
  document.getElementById("drop").dispatchEvent(new DragEvent("drop", {dataTransfer, bubbles: true}));
}"""

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="there is no Chromium")


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=OFFLINE)


@pytest.fixture
def page(browser, client):
    page, faults, asked = browser.new_page(), [], []
    page.on("pageerror", lambda fault: faults.append(fault))
    page.on("request", lambda request: asked.append(request.url.removeprefix("blob:")))
    page.goto(str(client.base_url))
    yield page
    page.close()
    assert faults == []
    assert all(url.startswith(str(client.base_url)) for url in asked)


def expect_answer(panel, answer):
    expect(panel.locator(".score")).to_have_text([f"{value:.3f}" for value in column(answer, "similarity")])
    expect(panel.locator(".label")).to_have_text(column(answer, "label"))
    assert panel.locator("meter").evaluate("meter => meter.value") == pytest.approx(answer["confidence"])


def test_clicking_samples_and_results_with_two_losses_side_by_side(page, client):
    expect(page.locator("#loss")).to_have_value("structured")
    page.get_by_alt_text("Test image 104", exact=True).click()
    panels, first = page.locator(".panel"), search(client, id=104)
    expect_answer(panels, first)
    expect(panels.locator(".match")).to_have_count(column(first, "label").count(first["query"]["label"]))
    expect(panels.locator("img").last).to_have_js_property("naturalWidth", 28)
    panels.locator("li button").nth(3).click()
    page.select_option("#other", "none")
    for place, loss in enumerate(("structured", "none")):
        expect_answer(panels.nth(place), search(client, id=column(first, "id")[3], loss=loss))
    assert panels.first.bounding_box()["y"] == panels.last.bounding_box()["y"]


def test_a_dropped_photo_is_searched_and_names_stay_text(page, client, shop):
    photo = (shop.parent / "images/101.Bird/0.jpg").read_bytes()
    page.select_option("#dataset", "shop")
    page.evaluate(DROP, list(photo))
    expect_answer(page.locator(".panel"), search(client, photo, dataset="shop"))
    expect(page.locator("#query-name")).to_have_text("<i>dropped</i>.png")
    expect(page.locator("b, i")).to_have_count(0)
    page.set_input_files("#file", shop)
    expect(page.locator(".fault")).to_contain_text("no image")
