"""New kinds need nothing but their own classes, which are in toys.py."""

import subprocess

import numpy as np
import pytest
from fastapi.testclient import TestClient
from pictures import CLASSES, encoded, texture
from support import COMMAND, vectors_of

import bovwdist
from bovwdist import InputError
from bovwdist.config.loading import load_config
from bovwdist.dashboard.app import create_app

TOYS = {
    "features.kind": "toys:Patches",
    "features.size": 8,
    "encoding.kind": "toys:CappedCounts",
    "encoding.cap": 30,
    "search.mode": "toys:Farthest",
    "search.offset": 10.0,
    "search.dimensions": 8,
}
PLUGINS = [name for name in TOYS.values() if isinstance(name, str)]


@pytest.fixture(scope="module")
def toy_model(images, client, tmp_path_factory):
    return bovwdist.run(images, tmp_path_factory.mktemp("toys"), {}, overrides=TOYS, client=client)


def test_a_run_uses_them_and_scores_the_new_mode(toy_model):
    assert vectors_of(toy_model).shape == (36, 24)
    [row] = toy_model.summary["results"]
    assert (row["encoding"], row["words"], row["accuracy"]) == ("toys:CappedCounts", 24, 1)
    precision = {row["mode"]: row["precision_at"]["1"] for row in toy_model.summary["retrieval"]}
    assert (precision["similar"], precision["toys:Farthest"]) == (1, 0)


def test_a_loaded_model_keeps_their_settings(toy_model):
    loaded, query = bovwdist.load(toy_model.store.root, plugins=PLUGINS), texture("rings", 99)
    assert [row["label"] for row in loaded.predict([texture(kind, 99) for kind in CLASSES])] == list(CLASSES)
    farthest, similar = (loaded.search(query, 36, mode) for mode in (None, "similar"))
    assert farthest[0]["path"] == similar[-1]["path"]
    np.testing.assert_allclose(
        [10 - hit["score"] for hit in farthest[::-1]], [hit["score"] for hit in similar], atol=1e-5
    )


def test_plan_estimates_them(cli, images, tmp_path):
    (tmp_path / "toys.toml").write_text("\n".join(f"{key} = {value!r}" for key, value in TOYS.items()))
    plan = cli("plan", images, "--out", tmp_path / "store", "--config", tmp_path / "toys.toml", "--json").json
    assert {step["name"]: step["bytes"] for step in plan["steps"]}["encode"] == 36 * 24 * 4


def test_the_dashboard_shows_them(toy_model):
    browser = TestClient(create_app(toy_model.store, plugins=PLUGINS), base_url="http://127.0.0.1")
    page = browser.post(f"/runs/{toy_model.run}/search", content=encoded(texture("rings", 99))).text
    assert "the least alike first" in page
    page = browser.get(f"/runs/{toy_model.run}/vocabulary?channel=main&word=0").text
    assert "24 words of toys:Patches, for toys:CappedCounts vectors" in page
    assert "data:image/jpeg" in page


def test_a_store_alone_imports_none_of_them_and_exports_them_whole(toy_model, images, tmp_path):
    def command(*arguments):
        return subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True, cwd=tmp_path)

    (tmp_path / "toys.py").write_text("raise SystemExit('imported')")
    assert "allow it with --plugin" in command("search", toy_model.store.root, images / "rings/0.png").stderr
    assert command("export", toy_model.store.root, "--model", tmp_path / "model").returncode == 0
    assert bovwdist.load(tmp_path / "model", plugins=PLUGINS).fitted.variant == toy_model.fitted.variant


def test_submit_needs_no_plug_in_where_it_is_called(cli, images, tmp_path):
    flags = ["--set", "features.kind=elsewhere:Net", "--set", "features.depth=3", "--dry-run"]
    assert "features.depth=3" in cli("submit", "slurm", images, "--out", tmp_path, *flags).out


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"features.sise": 8}, "unknown config key 'features.sise'"),
        ({"features.size": "big"}, "features.size cannot be 'big'"),
        ({"features.step": 2}, "features.step applies to no channel: it is not a setting of toys:Patches"),
        ({"encoding.kind": "toys:Patches"}, "not a subclass of Encoding"),
        ({"search.mode": "toys:Nearest"}, "cannot load the plug-in 'toys:Nearest'"),
    ],
)
def test_mistakes_in_their_settings(overrides, message):
    with pytest.raises(InputError, match=message):
        load_config({}, TOYS | overrides)
