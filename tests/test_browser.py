"""The dashboard as people use it: in a real browser, served by its own command."""

import contextlib
import os
import re
import shutil
import signal
import subprocess
import threading
import time

import cv2
import numpy as np
import pytest
from pictures import collection, encoded, save, scene, texture
from playwright.sync_api import expect, sync_playwright
from support import COMMAND, SMALL, SMALL_FLAGS, family, kill, started, tool, wait_for

import bovwdist
from bovwdist.store import Store, runs

expect.set_options(timeout=60_000)


@pytest.fixture
def page():
    problems = []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=tool("chromium")).new_context().new_page()
        page.on("pageerror", problems.append)
        page.on("console", lambda message: "Content Security Policy" in message.text and problems.append(message.text))
        yield page
    assert problems == []


@contextlib.contextmanager
def serving(store, token=""):
    command, environment = [*COMMAND, "dashboard", store, "--port", 0], {"BOVWDIST_DASHBOARD_TOKEN": token}
    with started(command, environment, stderr=subprocess.PIPE) as process:
        yield process, process.stderr.readline().split()[-1]


@contextlib.contextmanager
def dashboard(store):
    with serving(store) as (_, address):
        yield address


LONG = "Animalia, Chordata, Aves, "
MISTAKEN = 4  # of each other class


@pytest.fixture(scope="module")
def messy(tmp_path_factory, client):
    """The address of a sweep with wrong labels, long names and odd paths, and its model."""
    images = collection(tmp_path_factory.mktemp("messy") / "two  spaces")
    for seed in range(40, 40 + 2 * MISTAKEN):
        save(images / f"tiles/wrong{seed}.png", texture("rings" if seed % 2 else "stripes", seed))
    for seed in range(60, 90):
        save(images / f"tiles/{seed}.png", texture("tiles", seed))
    save(images / "rings/blank  one.png", np.zeros((64, 64), np.uint8))
    for name in ("rings", "stripes"):
        (images / name).rename(images / (LONG + name))
    model = bovwdist.run(images, images.parent / "my store", SMALL, overrides={"svm.c": [0.001, 1, 10]}, client=client)
    with dashboard(model.store.root) as address:
        yield f"{address}runs/{model.run}", model


@pytest.fixture(scope="module")
def things(tmp_path_factory, client):
    """The address of a run with object search and copies, and its folder."""
    folder = tmp_path_factory.mktemp("things")
    for seed in range(14):
        save(folder / f"images/{seed}.png", scene(seed, (400, 300)))
    save(folder / "images/z original/photo.png", scene(20, (400, 300)))
    for number in range(104):
        save(folder / f"images/copy {number}/photo.png", cv2.resize(scene(20, (400, 300)), (200, 150)))
    save(folder / "both.png", np.hstack([scene(3, (400, 300)), scene(4, (400, 300))]))
    config = SMALL | {"search": {"mode": "object", "dimensions": 12, "max_points": 600}}
    model = bovwdist.run(folder / "images", folder / "store", config, labels="none", client=client)
    model.duplicates(client=client)
    with dashboard(model.store.root) as address:
        yield f"{address}runs/{model.run}", folder


@contextlib.contextmanager
def beating(model, store):
    """A run on another host, which goes on until the block is left."""
    run, stop = "20300101-000000-000-0000", threading.Event()
    summary = model.summary | {"run": run, "driver": {"host": "elsewhere", "boot": 0, "pid": 1}}

    def beat():
        while not stop.is_set():
            runs.write_heartbeat(store, summary | {"state": "running", "heartbeat": time.time(), "seconds_left": 90.0})
            stop.wait(1)

    (thread := threading.Thread(target=beat)).start()
    try:
        wait_for(lambda: runs.read_summary(store, run))
        yield run
    finally:
        stop.set()
        thread.join()
        runs.write_heartbeat(store, summary | {"state": "failed", "error": "it was stopped"})


def copy_of(model, tmp_path):
    return Store(str(shutil.copytree(model.store.root, tmp_path / "store")))


def test_a_live_run_advances_and_a_killed_one_is_marked(page, images, proxy):
    store, shards_allowed = "s3://bucket/watched", threading.Semaphore(0)

    def hold_encoded_shards(method, path):
        if method == "PUT" and "/receipts/encode/" in path:
            shards_allowed.acquire(timeout=120)

    command = [*COMMAND, "run", images, "--out", store, *SMALL_FLAGS, "--workers", 1]
    with dashboard(store) as address, proxy.refusing(hold_encoded_shards):
        page.goto(address)
        expect(page.get_by_text("There is no store here")).to_be_visible()
        with started(command, {"AWS_ENDPOINT_URL": proxy.url}, stderr=subprocess.DEVNULL) as driver:
            page.get_by_role("link", name="fisher-2017").click()
            expect(page.locator("#state")).to_have_text("running")
            bar = page.locator("#stage-encode progress")
            before = bar.get_attribute("value", timeout=60_000)
            expect(page.locator("#stage-index")).to_contain_text("to come")
            expect(page.locator(".stat", has_text="Time left")).to_contain_text(re.compile(r"about \d+"))
            shards_allowed.release()
            expect(bar).not_to_have_attribute("value", before)
            expect(page.get_by_text("GMM, 8 words")).to_be_visible()
            kill(family(driver))
            expect(page.locator("#state")).to_have_text("failed")
            expect(page.get_by_text("The driver died")).to_be_visible()
        shards_allowed.release()


def test_a_file_chosen_before_the_script_arrives_is_searched(page, model, images):
    held = []
    page.route("**/search.js", lambda route: held.append(route))
    with dashboard(model.store.root) as address:
        page.goto(f"{address}runs/{model.run}/search", wait_until="commit")
        page.set_input_files("#upload", images / "rings/2.png")
        while not held:
            page.wait_for_timeout(50)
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
            page.get_by_label(mode).check()
            expect(page.locator(f"#mode-{mode} b").first).to_have_text("rings")
            expect(page.locator(".gallery")).to_have_count(1)
        page.set_input_files("#upload", save(tmp_path / "notes.png", b"text"))
        expect(page.locator("#upload-status")).to_contain_text("not an image")
        expect(page.locator("#answer")).to_be_empty()
        assert sorted(tmp_path.glob("store/**/*")) == before


def test_a_slow_upload_does_not_overwrite_a_later_one(page, messy, tmp_path):
    held = []
    page.goto(f"{messy[0]}/search")
    page.route("**/search?*", lambda route: route.continue_() if held else held.append(route))
    page.set_input_files("#upload", save(tmp_path / "slow.png", texture("rings", 99)))
    while not held:
        page.wait_for_timeout(50)
    page.set_input_files("#upload", save(tmp_path / "quick.png", texture("tiles", 99)))
    expect(page.locator("#prediction")).to_contain_text("tiles")
    held[0].continue_()
    page.wait_for_timeout(1500)
    expect(page.locator("#prediction")).to_contain_text("tiles")
    expect(page.locator("#upload-status")).to_contain_text("Hits for quick.png")


def test_a_box_is_drawn_and_its_hit_is_outlined(page, things):
    base, folder = things
    page.goto(f"{base}/search")
    page.set_input_files("#upload", folder / "both.png")
    frame = page.locator("#canvas").bounding_box()
    for left, name in ((0.1, "3.png"), (0.6, "4.png")):
        page.mouse.move(frame["x"] + left * frame["width"], frame["y"] + 0.2 * frame["height"])
        page.mouse.down()
        page.mouse.move(frame["x"] + (left + 0.3) * frame["width"], frame["y"] + 0.8 * frame["height"])
        page.mouse.up()
        expect(page.locator("#upload-status")).to_contain_text("Hits for")
        expect(page.locator("#hits .name").first).to_have_text(name)
        np.testing.assert_allclose(np.int32(page.input_value("#box").split(",")), [800 * left, 60, 240, 180], atol=3)
        corners = re.findall(r"[\d.]+", page.locator("#hits polygon").first.get_attribute("points"))
        np.testing.assert_allclose(np.float32(corners), [80, 60, 320, 60, 320, 240, 80, 240], atol=6)

    page.fill("#box", "700,0,500,10")
    page.press("#box", "Enter")
    expect(page.locator("#upload-status")).to_contain_text("does not lie within")
    expect(page.locator("#hits")).to_be_empty()
    page.click("#whole")
    expect(page.locator("#hits .name").first).to_have_text(re.compile("[34].png"))


def test_points_are_matched_with_every_hit_that_is_shown(page, things, tmp_path):
    page.goto(f"{things[0]}/search")
    page.set_input_files("#upload", save(tmp_path / "stranger.png", scene(99, (400, 300))))
    page.get_by_label("similar").check()
    expect(page.locator("#mode-similar")).to_be_visible()
    expect(page.locator("#matched")).to_have_count(0)
    page.click("#match")
    expect(page.locator("#matched")).to_contain_text("12 hits checked")


def test_copies_show_what_tells_them_apart_and_none_is_hidden(page, things):
    page.goto(f"{things[0]}/duplicates")
    first, second = page.locator(".copies li").nth(0), page.locator(".copies li").nth(1)
    expect(first).to_contain_text(re.compile(r"best\s+400×300, \d+ kB\s+photo.png\s+.*/z original"))  # noqa: RUF001
    expect(second).to_contain_text(re.compile(r"same picture\s+200×150.*/copy \d+", re.DOTALL))  # noqa: RUF001
    page.get_by_role("link", name="show all 105").click()
    expect(page.locator(".copies li")).to_have_count(96)
    page.get_by_role("link", name="Next").click()
    expect(page.locator(".copies li")).to_have_count(9)
    expect(page.locator(".best")).to_have_count(0)


def test_the_worst_class_opens_all_its_mistakes_by_keyboard(page, messy):
    base, model = messy
    wrong = model.table.query("split == 'test' and label == 'tiles' and predicted != label")
    page.goto(f"{base}/results")
    classes = page.get_by_role("region", name="Classes")
    recalls = [float(text.strip("%")) for text in classes.locator("td:nth-child(4)").all_inner_texts()]
    assert recalls == sorted(recalls)
    classes.get_by_role("link", name="tiles").press("Enter")
    expect(page.locator(".beside > :first-child li")).to_have_count(len(wrong))
    expect(page.locator(".examples")).to_have_count(wrong.predicted.nunique())
    expect(page.locator(".examples").first).to_contain_text(LONG)
    page.locator(".beside a").first.press("Enter")
    expect(page.locator("#prediction")).to_contain_text(f"Predicted when held out: {LONG}")


def test_a_sweep_names_its_variant_sorts_and_shows_its_notes(page, messy):
    page.goto(f"{messy[0]}/results")
    expect(page.get_by_text(re.compile(r"Saved: svm.c = [\d.]+. It validates best"))).to_be_visible()
    expect(page.get_by_text("Labels: folder (3 classes)")).to_be_visible()
    results = page.get_by_role("region", name="Results")
    for expected in (["10", "1", "0.001"], ["0.001", "1", "10"]):
        results.get_by_role("button", name="svm.c").press("Enter")
        column = results.locator("th").all_inner_texts().index("svm.c") + 1
        expect(results.locator(f"td:nth-child({column})")).to_have_text(expected)
    names = page.locator(".confusion > text").evaluate_all("texts => texts.map(text => text.firstChild.data)")
    assert len({name for name in names if "…" in name}) == 2


def test_suspects_appear_once_the_suggested_command_has_run(page, messy, on_cluster):
    page.goto(f"{messy[0]}/audit")
    command = page.locator("code").inner_text().replace("bovwdist", " ".join(COMMAND), 1)
    subprocess.run(f"{command} {' '.join(on_cluster)}", shell=True, check=True, capture_output=True)
    page.reload()
    expect(page.locator(".suspect h2").first).to_contain_text(f"Labelled tiles, and looks like {LONG}")
    assert "two  spaces/tiles/wrong" in page.locator(".suspect .path").first.inner_text()


def test_the_overview_on_a_phone(page, messy):
    page.set_viewport_size({"width": 375, "height": 700})
    page.goto(messy[0])
    expect(page.get_by_role("columnheader", name="Reused")).to_be_in_viewport(ratio=1)
    expect(page.locator(".lane")).to_have_text(["driver", "worker 0", "worker 1"])
    expect(page.locator(".axis text").first).to_have_text(re.compile(r"\d s"))
    page.get_by_text("blank, tiny or without keypoints").click()
    assert "two  spaces" in page.locator(".paths li", has_text="blank one.png").inner_text()
    assert page.evaluate("document.documentElement.scrollWidth") == 375


def test_live_pages_go_on_under_a_selection_and_an_open_menu(page, model, tmp_path):
    store = copy_of(model, tmp_path)
    with dashboard(store.root) as address:
        with beating(model, store) as run:
            page.goto(address)
            expect(page.locator(".left")).to_have_text("about 90 s left")
            page.select_option("#compare-a", model.run)
            page.focus("#compare-a")
            overview = page.context.new_page()
            overview.goto(f"{address}runs/{run}")
            overview.locator("h1").select_text()
        expect(page.locator(".state").first).to_have_text("failed")
        assert (page.input_value("#compare-a"), page.evaluate("document.activeElement.id")) == (model.run, "compare-a")
        expect(overview.locator("#state")).to_have_text("failed")
        assert overview.evaluate("getSelection().toString()") == "custom"


def test_a_hung_server_raises_the_banner(page, model):
    with serving(model.store.root) as (server, address):
        page.goto(address)
        os.kill(server.pid, signal.SIGSTOP)
        expect(page.locator("#offline")).to_contain_text("does not answer")
        os.kill(server.pid, signal.SIGCONT)
        expect(page.locator("#offline")).to_be_hidden()


def test_runs_are_told_apart_and_compared_by_what_is_in_force(page, run, cli, tmp_path):
    images = collection(tmp_path / "images", 6)
    first, seeded = run(images), run(images, {"seed": 0, "svm.c": 3})
    (images / "rings/0.png").rename(images / "tiles/moved.png")
    relabelled = run(images)
    save(images / "rings/new.png", encoded(texture("rings", 50)))
    grown = run(images)
    with dashboard(first.store.root) as address:
        page.goto(address)
        shown = [row.locator(".distinction").all_inner_texts() for row in page.locator(".runs tbody tr").all()]
        assert shown == [
            ["images, version 2"],
            ["images, version 1", "labels, version 2"],
            ["seed=0", "svm.c=3", "images, version 1", "labels, version 1"],
            ["images, version 1", "labels, version 1"],
        ]
        page.goto(f"{address}compare?a={first.run}&b={seeded.run}")
        assert page.locator(".settings tbody tr").all_inner_texts() == ["svm.c\t1.0\t3.0"]
        page.goto(f"{address}compare?a={first.run}&b={grown.run}")
        expect(page.locator(".alert:visible")).to_contain_text(["1 only in the second", "labels differ for 1 image"])

        page.goto(f"{address}runs/{relabelled.run}/search")
        assert cli("clean", first.store.root, "--keep", 1).status == 0
        for part in ("", "/search?row=0", "/vocabulary", "/mistakes/0"):
            assert page.goto(f"{address}runs/{relabelled.run}{part}").status == 404
            expect(page.locator("#error")).to_contain_text("has removed it")


def test_two_dashboards_on_one_host_keep_their_own_tokens(page, model):
    tokens = ["base64+has/these+marks==", "another token's 100% text"]
    with serving(model.store.root, tokens[0]) as (_, first), serving(model.store.root, tokens[1]) as (_, second):
        links = [
            link.replace("$BOVWDIST_DASHBOARD_TOKEN", token)
            for link, token in zip((first, second), tokens, strict=True)
        ]
        page.goto(links[0].replace("?", f"runs/{model.run}/search?row=3&"))
        assert page.url.endswith("/search?row=3")
        assert page.goto(links[1]).ok
        assert page.goto(first.partition("?")[0]).ok
        page.context.clear_cookies()
        expect(page.locator("#offline")).to_contain_text("asks for its token again")


def test_a_mistyped_store_and_a_bad_progress_file_are_named(page, model, tmp_path):
    with serving(tmp_path / "store") as (server, address):
        assert "there is no store at" in server.stderr.readline()
        page.goto(address)
        expect(page.locator(".empty")).to_contain_text(f"Nothing has been written to {tmp_path / 'store'}")
        copy_of(model, tmp_path)
        save(tmp_path / "store/runs/20300101-000000-000-0000/progress.json", b"[1, ")
        expect(page.locator(".state")).to_have_text(["damaged", "finished"])
