import re
import shutil
import time

import numpy as np
import pytest
from fastapi.testclient import TestClient
from pictures import encoded, save, texture
from prometheus_client.parser import text_string_to_metric_families
from support import SMALL

import bovwdist
from bovwdist.dashboard import app
from bovwdist.dashboard.routes import search
from bovwdist.storage import files
from bovwdist.store import Store, runs
from bovwdist.text import distinctly_short

TOKEN = "a token for the tests"


def browser(store, token=None, host="localhost"):
    return TestClient(app.create_app(Store(str(store)), token), base_url=f"http://{host}")


def test_every_link_answers_and_nothing_comes_from_elsewhere(run, images):
    run(images, {"svm.c": [1, 10]}).duplicates(client=None, workers=1)
    updated = run(images).update(workers=1)
    web, waiting, seen = (
        browser(updated.store.root),
        ["/", f"/compare?a={updated.run}&b={updated.summary['model_run']}"],
        set(),
    )
    while waiting:
        address = waiting.pop()
        if (kind := re.sub(r"[=/]\d+(?![\d-])", "", address)) not in seen:
            seen.add(kind)
            response = web.get(address)
            assert response.status_code == 200, address
            for link in re.findall(
                r'(?:href|src)="(?!data:|#)([^"]+)', response.text if "html" in response.headers["content-type"] else ""
            ):
                assert link[0] in "/?"
                waiting.append((address.partition("?")[0] if link[0] == "?" else "") + link.replace("&amp;", "&"))
    assert all(
        any(part in kind for kind in seen)
        for part in ("figures", "confusion", "thumbnails", "?row", "&word", "duplicates", "audit")
    )


def test_json_and_metrics(model):
    web = browser(model.store.root)
    assert web.get("/api/runs").json()[0]["saved"]["accuracy"] == 1
    assert web.get(f"/api/runs/{model.run}").json() == model.summary
    assert (
        web.post(f"/api/runs/{model.run}/search", content=encoded(texture("tiles", 99))).json()["prediction"]["label"]
        == "tiles"
    )
    assert f'bovwdist_images{{run="{model.run}",status="ok"}} 36\n' in web.get("/metrics").text


@pytest.mark.parametrize(
    "path",
    [
        "/thumbnails/36",
        "/thumbnails/-1",
        "/thumbnails/..%2F..%2Fbovwdist.json",
        "/search?row=99",
        "/confusion/9/0",
        "/confusion/0/9",
        "/mistakes/3",
        "/duplicates/0",
        "x",
    ],
)
def test_only_what_the_manifest_lists_is_served(model, path):
    assert browser(model.store.root).get(f"/runs/{model.run}{path}").status_code == 404


def test_uploads_are_limited_and_explained(model, monkeypatch):
    web, address = browser(model.store.root), f"/runs/{model.run}/search"
    assert "not an image" in web.post(address, content=b"<html>").text
    monkeypatch.setattr(search, "UPLOAD_BYTES", 1000)
    assert web.post(address, content=bytes(1001)).status_code == 413
    assert web.post(address, content=iter([bytes(600)] * 2)).status_code == 413


@pytest.mark.parametrize(
    ("host", "status"), [("localhost:80", 200), ("127.0.0.1", 200), ("[::1]:9", 200), ("localhost.example", 403)]
)
def test_without_a_token_only_loopback_names_are_answered(tmp_path, host, status):
    response = browser(tmp_path).get("/", headers={"host": host})
    assert (response.status_code, "There is no store here" in response.text) == (status, status == 200)


def test_a_token_guards_everything(model):
    web = browser(model.store.root, TOKEN, "dashboard.test")
    assert {web.get(path).status_code for path in ("/", "/metrics", "/static/icon.svg", "/?token=wrong")} == {401}
    assert web.get("/metrics", headers={"authorization": f"Bearer {TOKEN}"}).status_code == 200
    assert "token" not in str(web.get("/", params={"token": TOKEN}).url)
    assert web.get("/api/runs").status_code == 200


def heartbeat_of_another_host(model, store, run, age):
    """Of a driver that this machine cannot ask whether it lives."""
    worker = {"name": 'node "7"\\a\t\n', "address": "tls://node7:1", "threads": 1, "memory": 5, "restarts": 0}
    running = {
        "run": run,
        "state": "running",
        "heartbeat": time.time() - age,
        "seconds_left": 300.0,
        "workers": [worker],
    }
    runs.write_heartbeat(store, model.summary | running | {"driver": {"host": "elsewhere", "boot": 0, "pid": 1}})
    return worker


def test_a_silent_driver_elsewhere_shows_as_stalled(model, tmp_path):
    store = Store(str(shutil.copytree(model.store.root, tmp_path / "store")))
    store.remove(f"runs/{model.run}/result.json")
    heartbeat_of_another_host(model, store, model.run, age=100)
    assert "No heartbeat" in browser(tmp_path / "store").get(f"/runs/{model.run}").text


def test_a_poll_of_a_remote_store_is_one_request(minio, images, client, monkeypatch):
    model = bovwdist.run(images, "s3://bucket/polled", SMALL, client=client)
    runs.write_heartbeat(model.store, model.summary | {"state": "running"})
    monkeypatch.setattr(app.Reader, "warm_up", lambda _: None)
    filesystem, requests = files.locate(model.store.root)[0], []
    monkeypatch.setattr(
        filesystem,
        "_call_s3",
        lambda name, *a, call=filesystem._call_s3, **k: requests.append(name) or call(name, *a, **k),
    )
    assert "Stages" in browser(model.store.root).get(f"/runs/{model.run}").text
    assert requests == ["get_object"]


def scrape(web):
    return [sample for family in text_string_to_metric_families(web.get("/metrics").text) for sample in family.samples]


def test_prometheus_reads_every_unsettled_run_whatever_has_started_since(model, tmp_path):
    store = Store(str(shutil.copytree(model.store.root, tmp_path / "store")))
    stalled, running, garbled, unreadable = (f"20200101-000000-000-000{number}" for number in range(4))
    heartbeat_of_another_host(model, store, stalled, age=100)
    worker = heartbeat_of_another_host(model, store, running, age=0)
    save(tmp_path / f"store/runs/{garbled}/progress.json", b'{"run": ')
    (tmp_path / f"store/runs/{unreadable}/progress.json").mkdir(parents=True)
    web = browser(store.root)
    samples = scrape(web)
    states = {s.labels["run"]: s.labels["state"] for s in samples if s.name == "bovwdist_run_state" and s.value}
    assert states == {model.run: "finished", stalled: "stalled", running: "running"}
    assert [(s.labels["run"], s.value) for s in samples if s.name == "bovwdist_run_seconds_left"] == [(running, 300)]
    assert worker["name"] in {sample.labels.get("worker") for sample in samples}
    page = web.get("/").text
    assert (page.count('"state damaged"'), page.count("about 5 min left")) == (2, 1)
    assert "about 5 min" in web.get(f"/runs/{running}").text


def test_every_page_works_on_a_store_in_s3_with_a_compressed_index(minio, images, client):
    model = bovwdist.run(images, "s3://bucket/shown", SMALL, overrides={"search.scan_limit": 0}, client=client)
    model.duplicates(client=client)
    model.audit(client=client)
    web, base = browser(model.store.root), f"/runs/{model.run}"
    assert model.catalogue.index.quantizer
    pages = ["", "/results", "/audit", "/duplicates", "/mistakes/0", "/confusion/1/1", "/thumbnails/0", "/search"]
    for page in [*pages, "/vocabulary?channel=main&word=0"]:
        assert web.get(base + page).status_code == 200, page
    for mode in model.searcher.modes:
        page = web.post(f"{base}/search?mode={mode}", content=encoded(texture("tiles", 99))).text
        assert re.findall("<b>(\\w+)</b><span>", page)[:3] == ["tiles"] * 3
    assert "same images and labels" in web.get(f"/compare?a={model.run}&b={model.run}").text
    assert [sample.value for sample in scrape(web) if sample.name == "bovwdist_accuracy"] == [1]


@pytest.mark.parametrize("seed", range(20))
def test_shortened_names_stay_distinct(seed):
    random = np.random.default_rng(seed)
    names = sorted({"".join(random.choice(["Animalia/Chordata/", "a", "b", " long part"], 5)) for _ in range(30)})
    short = distinctly_short(names, 20)
    assert len(set(short)) == len(names)
    assert distinctly_short(["Animalia/Chordata/Aves/Passer", "Animalia/Chordata/Aves/Turdus", "fly"], 20) == [
        "Animal…ta/Aves/Passer",
        "Animal…ta/Aves/Turdus",
        "fly",
    ]
