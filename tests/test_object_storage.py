import os

import pytest
from support import SMALL, assert_same_run, computed

import bovwdist
from bovwdist.store import files

CONFIG = b"".join(
    f"[{name}]\n".encode() + b"".join(f"{key} = {value!r}\n".encode() for key, value in table.items())
    for name, table in SMALL.items()
)


def test_images_config_and_store_in_a_bucket(minio, cli, model, images, on_cluster):
    files.write_many(
        {f"s3://bucket/in [1]/{path.relative_to(images)}": path.read_bytes() for path in images.rglob("*.png")}
    )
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
