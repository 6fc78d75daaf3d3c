import contextlib
import subprocess
import threading

import pytest
from pictures import collection, save, texture
from playwright.sync_api import expect, sync_playwright
from support import COMMAND, SMALL_FLAGS, family, kill, started, tool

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


def test_a_live_run_advances_and_a_killed_one_is_marked(page, images, proxy):
    store, shards_allowed = "s3://bucket/watched", threading.Semaphore(0)

    def hold_encoded_shards(method, path):
        if method == "PUT" and "/receipts/encode/" in path:
            shards_allowed.acquire(timeout=120)

    command = [*COMMAND, "run", images, "--out", store, *SMALL_FLAGS, "--workers", 1]
    with dashboard(store) as address, proxy.refusing(hold_encoded_shards):
        page.goto(address)
        expect(page.get_by_text("No runs yet")).to_be_visible()
        with started(command, {"AWS_ENDPOINT_URL": proxy.url}, stderr=subprocess.DEVNULL) as driver:
            page.get_by_role("link", name="fisher-2017").click()
            expect(page.locator("#state")).to_have_text("running")
            bar = page.locator("#stage-encode progress")
            before = bar.get_attribute("value", timeout=60_000)
            shards_allowed.release()
            expect(bar).not_to_have_attribute("value", before)
            expect(page.get_by_text("GMM, 8 words")).to_be_visible()
            kill(family(driver))
            expect(page.locator("#state")).to_have_text("failed")
            expect(page.get_by_text("The driver died")).to_be_visible()
        shards_allowed.release()


def test_a_file_chosen_before_the_script_arrives_is_searched(page, model, images):
    held = []
    page.route("**/dashboard.js", lambda route: held.append(route))
    with dashboard(model.store.root) as address:
        page.goto(f"{address}runs/{model.run}/search", wait_until="commit")
        page.set_input_files("#upload", images / "rings/2.png")
        held[0].continue_()
        expect(page.locator("#prediction")).to_contain_text("rings")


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
