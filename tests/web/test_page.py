"""Each job from end to end in Chromium, on a phone's screen and on a laptop's."""

import shutil

import pandas as pd
import pytest
from helpers import TINTS, tinted
from playwright.sync_api import expect, sync_playwright

from chili_meta.api import enroll_model, load_model, save_model

RED, GREEN, BLUE, _ = TINTS
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="the browser tests need Chromium on PATH")
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture(params=[390, 1280])
def page(browser, request):
    with browser.new_context(viewport={"width": request.param, "height": 800}) as context:
        page, errors, addresses = context.new_page(), [], []
        page.on("pageerror", lambda error: errors.append(error))
        page.on("request", lambda request: addresses.append(request.url))
        yield page
        assert errors == []
        assert all(address.startswith("http://127.0.0.1:") for address in addresses)
        assert page.evaluate("document.documentElement.scrollWidth") <= request.param


@pytest.fixture
def model(tmp_path):
    save_model(enroll_model(support=tinted(tmp_path / "support", 3 * [8])), tmp_path / "model")
    return tmp_path / "model"


def pick(page, button, files):
    with page.expect_file_chooser() as chooser:
        page.get_by_role("button", name=button).press("Enter")
    chooser.value.set_files(sorted(files))
    expect(page.locator("#busy")).to_be_hidden()


def test_diagnose_correct_and_undo(page, serve, model, tmp_path):
    field = tinted(tmp_path / "field", [0, 0, 2, 1], 100)
    (field / "broken.png").write_text("no")
    page.goto(serve(model, "key") + "/?token=key")
    page.get_by_label("Plant").fill("7")
    pick(page, "Choose photos", (field / BLUE).iterdir())
    expect(page.locator("#verdict")).to_contain_text(f"✓ {BLUE}: plant 7From 2 photos")
    page.get_by_label("Plant").fill("")
    pick(page, "Choose photos", [field / "007/0.png", field / "broken.png"])
    expect(page.locator("#tally")).to_have_text("4 photos: 2 answered, 1 unsure, 1 unreadable.")

    card = page.locator("#answers .card").first
    expect(card.locator("h2")).to_have_text("? Unsure")
    assert card.locator("img").nth(1).evaluate("image => (image.loading = 'eager', image.decode()).then(() => true)")
    card.get_by_role("button", name=GREEN).click()
    expect(card).to_contain_text(f"✓ {GREEN}This is the label that it was given.")
    page.get_by_role("button", name="Undo").click()
    expect(card.locator("h2")).to_have_text("? Unsure")


def test_teach_from_nothing_and_label_a_pile_by_keyboard(page, serve, tmp_path):
    photos = tinted(tmp_path / "photos", [6, 6])
    page.goto(serve())
    for name in (RED, GREEN):
        page.get_by_label("Name a class").fill(name)
        page.keyboard.press("Enter")
        pick(page, f"Add photos of {name}", (photos / name).iterdir())
    expect(page.locator("#accuracy")).to_contain_text("Accuracy on left-out plants: 100%")

    pick(page, "Add a pile", (tinted(tmp_path / "pile", [5], 100) / RED).iterdir())
    for key, left in [("1", 4), ("s", 3), ("2", 2), ("u", 3)]:
        expect(page.locator("#offered")).to_be_visible()
        page.keyboard.press(key)
        expect(page.locator("#pile")).to_contain_text(f"{left} photos without a label")
        expect(page.locator("#busy")).to_be_hidden()
    with page.expect_download() as download:
        page.get_by_text("Download the model").click()
    assert load_model(download.value.path()).support.table.label.value_counts().to_dict() == {RED: 7, GREEN: 6}


def test_survey_and_a_lost_connection(page, serve, model, tmp_path):
    page.goto(serve(model) + "/#survey")
    expect(page.locator("#survey-note")).to_contain_text("Nothing is surveyed yet")
    page.get_by_role("link", name="Diagnose").click()
    page.get_by_label("Plot").fill("<i>North")
    pick(page, "Choose photos", tinted(tmp_path / "field", [3, 1, 0, 1], 100).rglob("*.png"))
    expect(page.locator("#tally")).to_contain_text("5 photos")
    page.get_by_role("link", name="Survey").click()
    expect(page.locator("#plots h2")).to_contain_text("<i>North")
    with page.expect_download() as download:
        page.get_by_text("Download as CSV").click()
    row = pd.read_csv(download.value.path(), index_col="class").loc[f"'{RED}"]
    assert (row.answered + row.unsure, row.plants >= 2, row.unsure >= 1) == (5, True, True)
    expect(page.get_by_role("row", name=RED)).to_contain_text(f"{row.plants}{row.share:.0%}")

    page.route("**/api/**", lambda route: route.abort())
    page.get_by_role("link", name="Teach").click()
    expect(page.get_by_role("alert")).to_contain_text("The laptop does not answer")
