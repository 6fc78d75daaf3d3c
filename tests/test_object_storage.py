import json
import os
import re
import subprocess
import zipfile

import botocore.session
import numpy as np
import pytest
from forked import Command
from pictures import CLASSES, collection
from support import COMMAND, SMALL, SMALL_FLAGS, assert_same_run, computed, vectors_of

import bovwdist
from bovwdist.stages import manifest, packs
from bovwdist.storage import files

CONFIG = b"".join(
    f"[{name}]\n".encode() + b"".join(f"{key} = {value!r}\n".encode() for key, value in table.items())
    for name, table in SMALL.items()
)


def test_images_config_and_store_in_a_bucket(minio, cli, model, images, on_cluster):
    upload(images, "s3://bucket/in [1]")
    files.write("s3://bucket/config.toml", CONFIG)
    command = [
        "run",
        "s3://bucket/in [1]",
        "--out",
        "s3://bucket/out",
        "--config",
        "s3://bucket/config.toml",
        *on_cluster,
        "--json",
    ]
    outcome = cli(*command)
    assert outcome.json["images"]["ok"] == 36
    assert_same_run(bovwdist.load("s3://bucket/out"), model)
    assert computed(cli(*command).json) == {}
    assert (
        cli("search", "s3://bucket/out", "s3://bucket/in [1]/rings/2.png", "--json").json[0]["path"]
        == "s3://bucket/in [1]/rings/2.png"
    )
    assert cli("export", "s3://bucket/out", "--table", "s3://bucket/table.csv").status == 0
    assert files.read("s3://bucket/table.csv").count(b"\n") == 37
    assert cli("clean", "s3://bucket/out", "--keep", 1, "--json").json["runs"] == [outcome.json["run"]]
    assert cli("verify", "s3://bucket/out").status == 0

    written = b"".join(files.read_many(list(files.tree("s3://bucket/out")))) + (outcome.out + outcome.err).encode()
    assert not any(os.environ[name].encode() in written for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"))


def test_mistakes_in_urls(minio, cli, images):
    for source, store, message in [
        (images, "s3://no-such-bucket/out", "cannot create the store"),
        ("s3://bucket/no-such-folder", "s3://bucket/unused", "does not exist"),
        (images, "s3://key:hunter2@bucket/out", "must not hold a password"),
    ]:
        outcome = cli("run", source, "--out", store)
        assert (outcome.status, message in outcome.err, "hunter2" in outcome.err) == (2, True, False), outcome.err


def test_an_export_takes_its_name_literally_and_makes_no_bucket(minio, cli, model):
    for name in ("table [1].csv", "table*.csv", "table [1].csv"):
        assert cli("export", model.store.root, "--table", url := f"s3://bucket/exports/{name}").status == 0
        assert files.read(url).count(b"\n") == 37
    assert len(files.tree("s3://bucket/exports")) == 2
    assert cli("export", model.store.root, "--table", "s3://bukcet/table.csv").status == 2
    assert not (minio.folder / "bukcet").exists()


@pytest.mark.parametrize("size", [0, 10, 60_000_000])
def test_an_upload_appears_whole_or_not_at_all(minio, size):
    url = f"s3://bucket/uploads/{size}"
    with pytest.raises(KeyError), files.writing(url) as file:  # noqa: PT012
        file.write(bytes(size))
        raise KeyError
    assert not files.exists(url)
    with files.writing(url) as file:
        file.write(bytes(size))
    assert files.info(url)["size"] == size


@pytest.fixture
def through_proxy(proxy):
    """Runs a command whose every request is logged."""

    def through_proxy(*arguments, **env):
        proxy.log.clear()
        done = Command(*arguments, env={"AWS_ENDPOINT_URL": proxy.url} | env).wait()
        assert done.status == 0, done
        return list(proxy.log)

    return through_proxy


def upload(folder, url):
    files.write_many({f"{url}/{p.relative_to(folder)}": p.read_bytes() for p in folder.rglob("*") if p.is_file()})


def test_a_zip_costs_no_more_bytes_than_its_loose_files(through_proxy, behind_proxy, model, images, tmp_path):
    with zipfile.ZipFile(tmp_path / "packed.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("film.mp4", np.random.default_rng(0).bytes(3_000_000))
        for path in images.rglob("*.png"):
            archive.write(path, path.relative_to(images))
    upload(tmp_path, "s3://bucket/bytes")
    upload(images, "s3://bucket/bytes/loose")
    fetched = {}
    for name in ("loose", "packed.zip"):
        log = through_proxy(
            "run", f"s3://bucket/bytes/{name}", "--out", tmp_path / f"of {name}", *SMALL_FLAGS, *behind_proxy
        )
        fetched[name] = sum(exchange.bytes_fetched for exchange in log)
    assert fetched["packed.zip"] < 1.2 * fetched["loose"]
    np.testing.assert_array_equal(*(vectors_of(bovwdist.load(tmp_path / f"of {name}")) for name in fetched))


@pytest.mark.parametrize("scan_limit", [0, 1000])
def test_packs_give_the_shards_answers_in_fewer_requests(run, client, through_proxy, tmp_path, monkeypatch, scan_limit):
    monkeypatch.setattr(manifest, "SHARD_IMAGES", 2)
    images = collection(tmp_path / "images", 12)
    (images / "labels.csv").write_text("".join(f"{c}/{n}.png,{c}\n" for c in CLASSES for n in range(0, 12, 2)))
    plain = run(images, {"search.scan_limit": scan_limit}, labels=images / "labels.csv")
    monkeypatch.setattr(packs, "_FEW_SHARDS", 1)
    monkeypatch.setattr(packs, "_PACK_BYTES", 2048)
    packed = plain.update(client=client)
    assert set(packed.catalogue.index.packs) == {"vectors" if scan_limit else "codes", "colours", "classes"}
    for mode in ("similar", "class-colour", "blend"):
        assert packed.search(images / "tiles/1.png", 36, mode) == plain.search(images / "tiles/1.png", 36, mode)

    upload(tmp_path / "store", url := f"s3://bucket/packed-{scan_limit}")
    log = through_proxy("search", url, images / "tiles/1.png", "--mode", "class-colour")
    assert not [exchange.path for exchange in log if re.search("/data/(inspect|label)/", exchange.path)]


def test_a_public_bucket_and_one_whose_requester_pays(minio, proxy, images, model):
    session = botocore.session.get_session().create_client("s3")
    session.create_bucket(Bucket="public")
    reading = {"Effect": "Allow", "Principal": "*", "Action": ["s3:GetObject", "s3:ListBucket"]}
    policy = {"Version": "2012-10-17", "Statement": [reading | {"Resource": ["arn:aws:s3:::public*"]}]}
    session.put_bucket_policy(Bucket="public", Policy=json.dumps(policy))
    upload(images / "rings", "s3://public/rings")

    def predict(**env):
        proxy.log.clear()
        command = [*COMMAND, "predict", model.store.root, "s3://public/rings", "--json"]
        return subprocess.run(command, env=os.environ | env, capture_output=True, text=True)

    keyless = {"AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": ""}
    assert "set FSSPEC_S3_ANON=true" in predict(**keyless).stderr
    assert [row["label"] for row in json.loads(predict(**keyless, FSSPEC_S3_ANON="true").stdout)] == ["rings"] * 12
    assert predict(AWS_ENDPOINT_URL=proxy.url, FSSPEC_S3_REQUESTER_PAYS="true").returncode == 0
    assert {exchange.headers["x-amz-request-payer"] for exchange in proxy.log} == {"requester"}
