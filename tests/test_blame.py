"""Whose fault a failure is: the file's, the world's or the call's."""

import errno
import http.server
import itertools
import json
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import aiohttp
import botocore.exceptions as boto
import dask
import google.auth.exceptions as google
import numpy as np
import psutil
import pytest
from forked import Command
from gcsfs.retry import validate_response
from pictures import collection, encoded, save, scene, texture
from PIL import Image
from s3fs.errors import translate_boto_error
from support import SMALL_FLAGS, free_port, wait_for

import bovwdist
from bovwdist import BovwError, InputError
from bovwdist.errors import OutOfMemory, OutOfReach, StorageError
from bovwdist.inputs.decoding import isolated
from bovwdist.pipeline import description
from bovwdist.storage import faults, files
from bovwdist.storage.faults import Fault


def of_s3(status, code):
    answer = {"Error": {"Code": code}, "ResponseMetadata": {"HTTPStatusCode": status}}
    return translate_boto_error(boto.ClientError(answer, "GetObject"))


def of_gcs(status, message=""):
    with pytest.raises(Exception) as raised:  # noqa: PT011
        validate_response(status, json.dumps({"error": {"message": message}}), "bucket/key")
    return raised.value


ERRORS = {
    Fault.OUTAGE: [
        *(of_s3(status, "XMinioServerNotInitialized") for status in (429, 502, 503, 504)),
        *(
            of_s3(*answer)
            for answer in ((500, "InternalError"), (500, "500"), (503, "SlowDown"), (400, "RequestTimeout"))
        ),
        *map(of_gcs, (408, 429, 500, 502, 503)),
        boto.EndpointConnectionError(endpoint_url=""),
        boto.ReadTimeoutError(endpoint_url=""),
        aiohttp.ServerDisconnectedError(),
        aiohttp.ClientPayloadError(),
        google.TransportError(),
        OSError(errno.ESTALE, ""),
    ],
    Fault.DENIED: [
        *(of_s3(403, code) for code in ("AccessDenied", "403", "InvalidAccessKeyId", "SignatureDoesNotMatch")),
        of_s3(401, "Unauthorized"),
        *map(of_gcs, (401, 403)),
        boto.NoCredentialsError(),
        google.DefaultCredentialsError(),
        PermissionError(errno.EACCES, ""),
    ],
    Fault.EXPIRED: [of_s3(400, "ExpiredToken"), boto.UnauthorizedSSOTokenError(), google.RefreshError()],
    Fault.MISTAKE: [
        of_s3(400, "InvalidBucketName"),
        of_gcs(400, "Invalid bucket name: 'A'"),
        of_gcs(400, "an invalid argument"),
        boto.ProfileNotFound(profile="typo"),
        boto.ParamValidationError(report="Invalid bucket name"),
        aiohttp.InvalidURL("http://"),
    ],
    Fault.ANSWER: [of_s3(404, "NoSuchKey"), of_gcs(404), of_gcs(412), NotADirectoryError()],
    Fault.FULL: [OSError(errno.ENOSPC, "")],
    Fault.UNKNOWN: [of_s3(400, "BadDigest"), OSError(errno.EIO, "")],
}
OWNERS = {Fault.ANSWER: OSError, Fault.DENIED: faults.Denied, Fault.MISTAKE: InputError}


@pytest.mark.parametrize(("fault", "error"), [(f, e) for f, errors in ERRORS.items() for e in errors], ids=repr)
def test_each_clients_own_exceptions(monkeypatch, fault, error):
    assert faults.classify(error) is fault
    monkeypatch.setattr(faults.time, "sleep", lambda seconds: None)
    tries = itertools.count(1)

    def fail_nine_times():
        if next(tries) < 10:
            raise error
        return "done"

    if fault is Fault.OUTAGE:
        assert faults.retry("s3://bucket/key", fail_nine_times) == "done"
    else:
        with pytest.raises(OWNERS.get(fault, StorageError)):
            faults.retry("s3://bucket/key", fail_nine_times)
        assert next(tries) <= 4


def test_a_passing_read_error_is_retried():
    errors = [OSError(errno.EIO, "Input/output error")] * 2

    def read():
        if errors:
            raise errors.pop()
        return b"data"

    assert faults.retry("/image.jpg", read) == b"data"


class _AnswersWithThePath(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_error(int(self.path[1:]))

    do_HEAD = do_GET

    def log_message(self, *details):
        pass


@pytest.mark.parametrize("ask", [files.read, files.info])
def test_over_http_only_a_404_is_a_missing_file(ask):
    with http.server.HTTPServer(("127.0.0.1", 0), _AnswersWithThePath) as server, faults.impatiently():
        threading.Thread(target=server.serve_forever, daemon=True).start()
        for status, owner in {
            404: FileNotFoundError,
            401: faults.Denied,
            403: faults.Denied,
            500: StorageError,
        }.items():
            with pytest.raises(owner):
                ask(f"http://127.0.0.1:{server.server_port}/{status}")
        server.shutdown()
        with pytest.raises(StorageError, match="does not answer"):
            ask(f"http://127.0.0.1:{free_port()}/404")


@pytest.fixture(scope="module")
def bucket(minio, images):
    files.write_many({f"s3://bucket/blame/{p.relative_to(images)}": p.read_bytes() for p in images.rglob("*.png")})
    return "s3://bucket/blame"


@pytest.fixture
def through_proxy(proxy, behind_proxy, bucket, tmp_path):
    def command(source=bucket, store=tmp_path / "store", **env):
        arguments = ["run", source, "--out", store, *SMALL_FLAGS, *behind_proxy]
        return Command(*arguments, env={"AWS_ENDPOINT_URL": proxy.url} | env).wait()

    return command


def from_read(first, refusal, seconds=1e9):
    """Refuse reads of images, from this one on."""
    reads, since = itertools.count(), []

    def rule(method, path):
        if path.startswith("/bucket/blame/") and next(reads) >= first:
            since.append(time.monotonic())
            return refusal if since[-1] - since[0] < seconds else None

    return rule


@pytest.mark.parametrize("first", [20, 60, 110], ids=["scan", "inspect", "encode"])
@pytest.mark.parametrize(
    "refusal", [(400, "ExpiredToken"), (403, "AccessDenied"), (500, "InternalError"), (404, "NoSuchBucket")], ids=str
)
def test_storage_that_fails_late_stops_the_run_and_costs_no_image(proxy, through_proxy, tmp_path, refusal, first):
    with proxy.refusing(from_read(first, refusal)):
        command = through_proxy()
    assert command.status == 1, command
    assert through_proxy().status == 0
    assert bovwdist.load(tmp_path / "store").summary["images"] == {
        "ok": 36,
        "no_features": 0,
        "failed": 0,
        "ignored": 0,
    }


def test_a_short_outage_is_waited_out(proxy, through_proxy, tmp_path):
    with proxy.refusing(from_read(60, (500, "InternalError"), seconds=0.6)):
        assert through_proxy().status == 0
    assert bovwdist.load(tmp_path / "store").summary["images"]["ok"] == 36


def test_one_forbidden_object_among_readable_ones_is_that_files_fault(proxy, through_proxy, tmp_path):
    with proxy.refusing(lambda method, path: path.endswith("rings/3.png") and (403, "AccessDenied")):
        for _ in range(2):
            assert through_proxy().status == 0
            [failure] = bovwdist.load(tmp_path / "store").summary["failures"]
            assert (failure["count"], failure["reason"]) == (1, "cannot read: HTTP 403 AccessDenied")
    assert through_proxy().status == 0
    assert bovwdist.load(tmp_path / "store").summary["images"]["ok"] == 36


@pytest.mark.parametrize("role", ["source", "store"])
@pytest.mark.parametrize(
    ("refusal", "status", "words"),
    [
        ((401, "Unauthorized"), 2, "HTTP 401"),
        ((403, "AccessDenied"), 2, "HTTP 403"),
        ((400, "InvalidBucketName"), 2, "InvalidBucketName"),
        ((400, "ExpiredToken"), 1, "no longer valid"),
        ((500, "InternalError"), 1, "does not answer"),
    ],
    ids=str,
)
def test_a_refusal_before_any_work(proxy, through_proxy, images, role, refusal, status, words):
    with proxy.refusing(lambda method, path: refusal):
        command = through_proxy() if role == "source" else through_proxy(images, "s3://bucket/refused")
    assert (command.status, words in command.output) == (status, True), command


def test_keys_that_are_limited_to_a_prefix_can_list_it(proxy, through_proxy):
    with proxy.refusing(lambda method, path: path == "/bucket/blame" and (403, "AccessDenied")):
        assert through_proxy().status == 0


def test_mistakes_that_never_reach_a_server(through_proxy):
    for command, words in ((through_proxy(AWS_PROFILE="tpyo"), "tpyo"), (through_proxy("s3://no good/a"), "no good")):
        assert (command.status, words in command.output, "does not answer" in command.output) == (2, True, False), (
            command
        )


def test_an_archive_is_not_blamed_for_its_storage(proxy, through_proxy, images, tmp_path):
    with open(shutil.make_archive(tmp_path / "packed", "zip", images), "rb") as archive:
        files.write("s3://bucket/packed.zip", archive.read())
    with proxy.refusing(lambda method, path: method == "GET" and path.endswith(".zip") and (500, "InternalError")):
        assert through_proxy("s3://bucket/packed.zip").status == 1


@pytest.fixture
def after_inspection(monkeypatch):
    def after_inspection(event):
        def prepare(*arguments, split_images=description.split_images, **options):
            event()
            return split_images(*arguments, **options)

        monkeypatch.setattr(description, "split_images", prepare)

    return after_inspection


def test_a_folder_that_goes_away_during_a_run_stops_it(run, tmp_path, after_inspection):
    images = collection(tmp_path / "images", 4)
    after_inspection(lambda: (images / "tiles").rename(tmp_path / "away"))
    with pytest.raises(OutOfReach, match="tiles"):
        run(images)


def test_a_bad_sector_costs_only_its_file_until_it_is_mended(run, tmp_path):
    images = collection(tmp_path / "images", 3)
    (bad := images / "rings/bad.png").symlink_to("/proc/self/mem")  # reading its start gives EIO
    assert run(images).summary["failures"][0]["reason"] == "cannot read: input/output error"
    bad.unlink()
    save(bad, texture("rings", 50))
    assert run(images).summary["images"] == {"ok": 10, "no_features": 0, "failed": 0, "ignored": 0}


def test_files_deleted_during_a_run_cost_only_themselves_and_no_accuracy(run, tmp_path, after_inspection):
    images = collection(tmp_path / "images")
    after_inspection(lambda: [path.unlink() for path in images.glob("*/[0-3].png")])
    summary = run(images).summary
    assert (summary["images"]["failed"], summary["results"][0]["accuracy"]) == (12, 1)


@pytest.fixture(scope="module")
def large_photo():
    noise = np.random.default_rng(0).integers(256, size=(1500, 2000, 3), dtype=np.uint8)
    return encoded(Image.fromarray(noise).resize((8000, 6000), Image.NEAREST), "JPEG", progressive=True, subsampling=0)


@pytest.fixture
def helpers(monkeypatch):
    """The decoders that are put to work."""
    taken, take = [], isolated._take
    isolated.end_idle_helpers()
    monkeypatch.setattr(isolated, "_take", lambda: taken.append(take()) or taken[-1])
    yield taken
    isolated.end_idle_helpers()


def test_a_pause_does_not_count_against_a_file(large_photo, helpers):
    with ThreadPoolExecutor(1) as pool:
        decoding = pool.submit(isolated.decode_isolated, large_photo, 64, 250, seconds := 3)
        helper = psutil.Process(wait_for(lambda: helpers)[0].pid)
        wait_for(lambda: helper.memory_info().rss > 200e6 or decoding.done())
        helper.suspend()
        time.sleep(seconds + 0.2)
        helper.resume()
        assert decoding.result().pixels.shape == (48, 64, 3)


def test_a_decoder_that_is_killed_is_not_the_files_fault(monkeypatch):
    def doomed(take=isolated._take):
        os.kill((helper := take()).pid, signal.SIGKILL)
        return helper

    monkeypatch.setattr(isolated, "_take", doomed)
    with pytest.raises(OutOfMemory):
        isolated.decode_isolated(encoded(scene(0)), 64, 250, 30)


UNDER_A_LIMIT = """
import resource, sys, psutil
from bovwdist.inputs.decoding.decode import decode
data = open(sys.argv[1], "rb").read()
resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 100_000_000,) * 2)
decode(data, 64, 250)
"""


@pytest.mark.parametrize("is_good", [True, False])
def test_a_memory_limit_is_not_the_files_fault(large_photo, tmp_path, is_good):
    path = save(tmp_path / "photo.jpg", large_photo if is_good else encoded(scene(0), "JPEG")[:3000])
    errors = subprocess.run([sys.executable, "-c", UNDER_A_LIMIT, path], capture_output=True, text=True).stderr
    assert ("OutOfMemory" if is_good else "UnreadableImage") in errors.splitlines()[-1]


def test_a_scheduler_that_does_not_answer_is_not_the_calls_fault(images, tmp_path):
    with dask.config.set({"distributed.comm.timeouts.connect": "0.2s"}), pytest.raises(BovwError) as raised:
        bovwdist.run(images, tmp_path, scheduler=f"tcp://127.0.0.1:{free_port()}")
    assert not isinstance(raised.value, InputError)
