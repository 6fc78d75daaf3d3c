"""A pretrained network as a channel: the real default model, and small ones with random weights."""

import hashlib
import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from pictures import CLASSES, save, scene, texture
from support import COMMAND, SMALL, computed, free_port, is_listening, require_networks, started, wait_for

import bovwdist
from bovwdist import InputError, NeuralNetwork
from bovwdist.features import network
from bovwdist.features.network import Network


@pytest.fixture(scope="module")
def transformers():
    require_networks()
    return pytest.importorskip("transformers")


@pytest.fixture
def tiny(transformers, tmp_path):
    def tiny(architecture="Dinov2", name="tiny", seed=0):
        transformers.set_seed(seed)
        sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "patch_size": 8, "image_size": 48}
        if architecture == "ResNet":
            sizes = {"embedding_size": 8, "hidden_sizes": [16, 32], "depths": [1, 1]}
        config = getattr(transformers, f"{architecture}Config")(**sizes)
        transformers.AutoModel.from_config(config).save_pretrained(tmp_path / name)
        (tmp_path / name / "preprocessor_config.json").write_text('{"image_mean": 0.5, "image_std": 0.25}')
        return tmp_path / name

    return tiny


def config_for(folder, **features):
    return {"features": {"kind": "network", "model": str(folder), "side": 64, **features}, "encoding": {"kind": "mean"}}


def test_the_preset_runs_the_real_model(transformers, run, images):
    model = run(images, config="neural")
    assert model.summary["headline"]["accuracy"] == 1
    assert [row["label"] for row in model.predict([texture(kind, 99) for kind in CLASSES])] == list(CLASSES)
    np.testing.assert_allclose(
        np.sum(model.encode(model.table.path[:3]) * model.vectors[:3].compute(), 1), 1, atol=1e-3
    )


@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-4), ("bfloat16", 2e-2)])
def test_an_embedding_is_that_of_a_plain_transformers_call(transformers, precision, tolerance):
    import torch

    image = scene(0, (154, 154))
    pixels = torch.tensor((image / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).permute(2, 0, 1)[None].float()
    with torch.no_grad():
        [states] = transformers.AutoModel.from_pretrained(Network().model)(pixels).last_hidden_state.numpy()
    expected = np.concatenate([part / np.linalg.norm(part) for part in (states[0], states[1:].mean(axis=0))]) / 2**0.5
    [found] = NeuralNetwork(precision=precision).transform([image])
    np.testing.assert_allclose(found[0], expected, atol=tolerance + 2e-4)


def test_an_embedding_does_not_depend_on_its_batch(transformers):
    images = [scene(seed) for seed in range(9)]
    together = NeuralNetwork(side=56).transform(images)
    np.testing.assert_array_equal([NeuralNetwork(side=56).transform([image])[0] for image in images], together)


@pytest.mark.parametrize(("architecture", "width"), [("Dinov2", 64), ("ViT", 64), ("ResNet", 32)])
def test_other_architectures_give_embeddings_and_patches(tiny, architecture, width):
    folder, images = str(tiny(architecture)), [scene(0), np.zeros((64, 64), np.uint8)]
    assert [rows.shape for rows in NeuralNetwork(folder, side=64).transform(images)] == [(1, width), (0, 0)]
    [patches] = NeuralNetwork(folder, "patches", side=64, points=True).transform(images[:1])
    assert patches.rows.shape == (64, 32)
    np.testing.assert_allclose(patches.points[[0, 1, -1]], np.array([[1, 1], [3, 1], [15, 15]]) / 16)


def test_patches_feed_a_vocabulary(tiny, run, images):
    config = config_for(tiny(), output="patches") | {"encoding": {"kind": "vlad"}, "vocabulary": {"words": 2, "pca": 8}}
    assert run(images, config=config).vectors.shape == (36, 16)


def test_the_store_alone_gives_workers_and_exports_the_weights(tiny, images, tmp_path, cli):
    """The workers can reach neither the hub, its cache nor the folder."""
    folder, store, address = tiny(), tmp_path / "store", f"tcp://127.0.0.1:{(port := free_port())}"
    cut_off = {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path / "empty"), "HF_HUB_CACHE": str(tmp_path / "empty")}
    with (
        started([*COMMAND, "scheduler", "--port", port], stderr=subprocess.DEVNULL),
        started([*COMMAND, "worker", address, "--workers", 1], cut_off, stderr=subprocess.DEVNULL, cwd=images),
        pytest.MonkeyPatch.context() as patch,
    ):
        wait_for(lambda: is_listening(port))
        patch.chdir(tmp_path)
        model = bovwdist.run(images, store, config_for("tiny"), scheduler=address)
        digest = hashlib.sha256((folder / "model.safetensors").read_bytes()).hexdigest()
        assert model.fitted.variant.channels["main"].features.digest == digest
        shutil.rmtree(folder)
        save(tmp_path / "more/rings/new.png", texture("rings", 50))
        updated = model.update(add=tmp_path / "more", refit=True, scheduler=address)
        assert updated.summary["changes"]["extracted"] == 1
        assert cli("clean", store, "--keep", 1, "--compact").status == 0
        updated.export(model=tmp_path / "exported")
        borrower = bovwdist.run(images, tmp_path / "other", vocabulary=tmp_path / "exported", scheduler=address)
    network._backbone.cache_clear()
    shutil.rmtree(store)
    np.testing.assert_allclose(
        bovwdist.load(tmp_path / "exported").encode(borrower.table.path), borrower.vectors, atol=1e-3
    )


def test_other_weights_under_one_name_never_meet_old_vectors(tiny, run, images):
    first = run(images, config=config_for(tiny()))
    second = run(images, config=config_for(tiny(seed=1)))
    assert computed(second.summary)["extract"] == computed(first.summary)["extract"]
    assert not np.allclose(first.vectors, second.vectors, atol=1e-2)
    for model in (first, second):
        np.testing.assert_allclose(model.encode(model.table.path[:2]), model.vectors[:2], atol=1e-3)


def test_a_model_that_cannot_be_had_or_trusted_stops_the_run_before_it_starts(tiny, run, images, tmp_path):
    folder, pickled, with_code = tiny(), tiny(name="pickled"), tiny(name="with code")
    (pickled / "model.safetensors").rename(pickled / "pytorch_model.bin")
    (with_code / "config.json").write_text(json.dumps({"auto_map": {"AutoModel": "theirs.Model"}}))
    for config, cause in (
        (config_for(folder, digest=64 * "0"), "do not match their digest"),
        (config_for(tmp_path / "gone"), "is no folder"),
        (config_for(pickled), "cannot read model.safetensors"),
        (config_for(with_code), "needs code from its repository"),
        (config_for(folder) | {"classifier": "knn", "knn": {"metric": "chi2"}}, "network vectors are signed"),
    ):
        with pytest.raises(InputError, match=cause):
            run(images, config=config)
    hub = {"HF_ENDPOINT": f"http://127.0.0.1:{free_port()}", "HF_HOME": str(tmp_path), "HF_HUB_CACHE": str(tmp_path)}
    command = [*COMMAND, "run", images, "--out", tmp_path / "store", "--config", "neural"]
    with started(command, hub | {"NO_PROXY": "127.0.0.1"}, stderr=subprocess.PIPE) as process:
        assert ("cannot fetch the model facebook/dinov2-small" in process.stderr.read(), process.wait()) == (True, 2)
    assert not (tmp_path / "store").exists()


def test_weights_that_leave_a_layer_random_and_an_absent_device_are_refused(tiny):
    config = tiny() / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"num_hidden_layers": 3}))
    with pytest.raises(InputError, match=r"lack encoder\.layer"):
        NeuralNetwork(str(config.parent)).transform([scene(0)])
    with pytest.raises(InputError, match="cuda:99, which this machine's PyTorch cannot use"):
        NeuralNetwork(str(config.parent), device="cuda:99").transform([scene(0)])


def test_without_the_extra_the_preset_says_what_to_install_and_the_others_need_none(images, tmp_path):
    script = "import sys; sys.modules['torch'] = None; import bovwdist.cli; bovwdist.cli.main()"
    command = [sys.executable, "-c", script, "plan", images, "--out", tmp_path, "--config"]
    done = subprocess.run([*command, "neural"], capture_output=True, text=True)
    assert (done.returncode, "pip install '.[neural]'" in done.stderr) == (2, True)
    assert subprocess.run([*command, "photos"], capture_output=True).returncode == 0


@pytest.mark.parametrize(
    "features", [{"kind": "toys:BatchedPatches"}, {"kind": "toys:batched_patches", "batched": True}]
)
def test_a_plug_in_may_take_batches(run, images, features):
    rest = {"vocabulary": SMALL["vocabulary"]}
    alone, batched = (run(images, config={"features": each} | rest) for each in ({"kind": "toys:Patches"}, features))
    np.testing.assert_array_equal(batched.vectors, alone.vectors)
    queries = [texture("rings", 99), np.zeros((64, 64), np.uint8), *(texture("tiles", seed) for seed in range(20))]
    np.testing.assert_array_equal(batched.encode(queries), alone.encode(queries))
