import re
import shutil

import pytest
from fastapi.testclient import TestClient
from pictures import encoded, texture
from support import SMALL

import bovwdist
from bovwdist.dashboard import app
from bovwdist.dashboard.routes import search
from bovwdist.storage import files
from bovwdist.store import Store, runs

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
        for part in ("figures", "confusion", "thumbnails", "?row", "&word", "duplicates")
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
    assert (response.status_code, "No runs yet" in response.text) == (status, status == 200)


def test_a_token_guards_everything(model):
    web = browser(model.store.root, TOKEN, "dashboard.test")
    assert {web.get(path).status_code for path in ("/", "/metrics", "/static/icon.svg", "/?token=wrong")} == {401}
    assert web.get("/metrics", headers={"authorization": f"Bearer {TOKEN}"}).status_code == 200
    assert "token" not in str(web.get("/", params={"token": TOKEN}).url)
    assert web.get("/api/runs").status_code == 200


def test_a_silent_driver_elsewhere_shows_as_stalled(model, tmp_path):
    store = Store(str(shutil.copytree(model.store.root, tmp_path / "store")))
    store.remove(f"runs/{model.run}/result.json")
    silent = {"state": "running", "heartbeat": 0, "driver": {"host": "elsewhere", "boot": 0}}
    runs.write_heartbeat(store, model.summary | silent)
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
