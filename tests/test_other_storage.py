"""Images on web and FTP servers, and keys that MinIO would refuse."""

import contextlib
import http.server
import os
import shutil
import subprocess
import sys
import threading
from functools import partial
from urllib.parse import parse_qs, unquote, urlsplit

import pytest
from pictures import encoded, texture
from support import (
    COMMAND,
    SMALL,
    SMALL_FLAGS,
    assert_same_run,
    contents_of,
    free_port,
    is_listening,
    started,
    wait_for,
)

import bovwdist
from bovwdist import InputError


class Quiet(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *details):
        pass


@contextlib.contextmanager
def serving(handler):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler, bind_and_activate=False) as server:
        server.request_queue_size = 128
        server.server_bind(), server.server_activate()
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture
def site(images, tmp_path):
    shutil.copytree(images, tmp_path / "site/photos")
    with serving(partial(Quiet, directory=tmp_path / "site")) as address:
        yield address


def test_a_web_servers_index_pages_are_folders(site, run, model, client, tmp_path):
    (tmp_path / "site/photos/rings").rename(tmp_path / "site/photos/rings é & co")
    (tmp_path / "site/photos/tiles/0.png").rename(tmp_path / "site/photos/tiles/100% #1?.png")
    fitted = run(f"{site}/photos/")
    assert fitted.classes == ["rings é & co", "stripes", "tiles"]
    assert_same_run(fitted, model)
    (tmp_path / "site/photos/tiles/1.png").write_bytes(encoded(texture("tiles", 99)))
    assert fitted.update(client=client).summary["changes"]["changed"] == 1


def test_no_query_is_saved(site, run, images, model, client, tmp_path):
    with pytest.raises(InputError, match=r"0\.png was given with a query") as refusal:
        run(f"{site}/photos/rings/0.png?X-Amz-Signature=hunter2")
    assert "hunter2" not in str(refusal.value)
    assert model.search(f"{site}/photos/rings/0.png?sig=hunter2")[0]["path"] == str(images / "rings/0.png")

    rows = [f"{path.parent.name}/{path.name},{path.parent.name}\n" for path in images.rglob("*.png")]
    (tmp_path / "site/labels.csv").write_text("".join(rows))
    (tmp_path / "site/config.toml").write_text('[features]\nkind = "hsv"\n[encoding]\nkind = "mean"')
    fitted = run(images, config=f"{site}/config.toml?sig=hunter2", labels=f"{site}/labels.csv?sig=hunter2")
    with pytest.raises(InputError, match="give --labels again"):
        fitted.update(client=client)
    assert fitted.update(labels=f"{site}/labels.csv?sig=hunter2", client=client).summary["images"]["ok"] == 36
    assert not any(b"hunter2" in data for data in contents_of(tmp_path / "store").values())


def test_images_and_a_store_on_an_ftp_server(images, model, client, tmp_path):
    shutil.copytree(images, tmp_path / "photos")
    server = [sys.executable, "-m", "pyftpdlib", "-w", "-i", "127.0.0.1", "-p", port := free_port(), "-d", tmp_path]
    with started(server, stderr=subprocess.DEVNULL):
        wait_for(lambda: is_listening(port))
        root = f"ftp://127.0.0.1:{port}"
        assert_same_run(bovwdist.run(f"{root}/photos", f"{root}/store", SMALL, client=client), model)
        assert bovwdist.load(f"{root}/store").search(images / "rings/0.png")[0]["path"] == f"{root}/photos/rings/0.png"


class Bucket(Quiet):
    """As much of S3 as a listing and a read need."""

    def __init__(self, objects, *details):
        self.objects = objects
        super().__init__(*details)

    def do_GET(self):
        url = urlsplit(self.path)
        query = {name: value for name, [value] in parse_qs(url.query).items()}
        key = unquote(url.path).removeprefix("/bucket/")
        body = self.listing(query.get("prefix", ""), "delimiter" in query) if query else self.objects.get(key)
        self.send_response(404 if body is None else 200)
        self.send_header("Content-Length", len(body or b""))
        self.end_headers()
        self.wfile.write(body if body and self.command == "GET" else b"")

    do_HEAD = do_GET

    def listing(self, prefix, by_folder):
        parts = set()
        for key in (key for key in self.objects if key.startswith(prefix)):
            name, slash, _ = key.removeprefix(prefix).partition("/")
            if slash and by_folder:
                parts.add(f"<CommonPrefixes><Prefix>{prefix}{name}/</Prefix></CommonPrefixes>")
            else:
                parts.add(f"<Contents><Key>{key}</Key><Size>{len(self.objects[key])}</Size></Contents>")
        return f"<ListBucketResult><KeyCount>{len(parts)}</KeyCount>{''.join(parts)}</ListBucketResult>".encode()


def test_no_key_of_a_bucket_vanishes(tmp_path):
    keys = ["in/a/1.png", "in/a//2.png", "in//a/3.png", "in/b///4.png", "in/b/5.png", "in//b//6.png"]
    objects = {key: encoded(texture("rings", seed)) for seed, key in enumerate(keys)} | {"in/a/": b"", "in/b": b"text"}
    with serving(partial(Bucket, objects)) as address:
        flags = ["--out", tmp_path / "store", *SMALL_FLAGS, "--workers", 1]
        done = subprocess.run(
            [*COMMAND, "run", "s3://bucket/in", *map(str, flags)], env=os.environ | {"AWS_ENDPOINT_URL": address}
        )
    assert done.returncode == 0
    fitted = bovwdist.load(tmp_path / "store")
    assert fitted.summary["images"] == {"ok": 6, "no_features": 0, "failed": 0, "ignored": 1}
    assert [(own["name"], own["images"]) for own in fitted.summary["classes"]] == [("a", 3), ("b", 3)]
