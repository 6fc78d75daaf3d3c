import contextlib
import subprocess

import pytest
from pictures import collection, save, texture
from playwright.sync_api import expect, sync_playwright
from support import COMMAND, SMALL_FLAGS, started, tool

expect.set_options(timeout=60_000)


@pytest.fixture
def page():
    problems = []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=tool("chromium")).new_page()
        page.on("pageerror", problems.append)
        page.on("console", lambda message: "Content Security Policy" in message.text and problems.append(message.text))
        yield page
    assert problems == []


@contextlib.contextmanager
def dashboard(store):
    with started([*COMMAND, "dashboard", store, "--port", 0], stderr=subprocess.PIPE) as process:
        yield process.stderr.readline().split()[-1]


def test_a_live_run_advances_and_a_killed_one_is_marked(page, tmp_path):
    images, slow = (
        collection(tmp_path / "images", 200),
        [
            "--set",
            "features.side=160",
            "--set",
            "features.step=1",
            "--set",
            "vocabulary.words=256",
            "--set",
            "vocabulary.max_images=20",
        ],
    )
    command = [*COMMAND, "run", images, "--out", tmp_path / "store", *SMALL_FLAGS, *slow, "--workers", 1]
    with dashboard(tmp_path / "store") as address:
        page.goto(address)
        expect(page.get_by_text("No runs yet")).to_be_visible()
        with started(command, stderr=subprocess.DEVNULL) as driver:
            page.get_by_role("link", name="fisher-2017").click()
            expect(page.locator("#state")).to_have_text("running")
            bar = page.locator("#stage-encode progress")
            expect(bar).not_to_have_attribute("value", bar.get_attribute("value", timeout=60_000))
            expect(page.get_by_text("GMM, 256 words")).to_be_visible()
            driver.kill()
            expect(page.locator("#state")).to_have_text("failed")
            expect(page.get_by_text("The driver died")).to_be_visible()


def test_a_confusion_cell_opens_its_images_and_an_upload_is_searched(page, run, tmp_path):
    images = collection(tmp_path / "images")
    (images / "tiles").rename(images / (label := "<img src=x onerror=alert(1)>"))
    model = run(images)
    with dashboard(model.store.root) as address:
        page.goto(f"{address}runs/{model.run}/results")
        page.locator(".confusion a").first.click()
        expect(page.get_by_role("heading", name=f"4 test images of {label}, labelled {label}")).to_be_visible()
        expect(page.locator(".gallery img").first).to_have_js_property("naturalWidth", 80)
        page.locator(".gallery a").first.press("Enter")
        expect(page.locator("#prediction")).to_contain_text(label)

        before = sorted(tmp_path.glob("store/**/*"))
        page.set_input_files("#upload", save(tmp_path / "query.png", texture("rings", 99)))
        expect(page.locator("#prediction")).to_contain_text("rings")
        for mode in ("similar", "class-colour", "blend"):
            expect(page.locator(f"#mode-{mode} b").first).to_have_text("rings")
        page.set_input_files("#upload", save(tmp_path / "notes.png", b"text"))
        expect(page.locator("#upload-status")).to_contain_text("not an image")
        assert sorted(tmp_path.glob("store/**/*")) == before
