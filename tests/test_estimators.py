import inspect
import pickle
import re
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from pictures import CLASSES, save, scene, texture
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC
from sklearn.utils import estimator_checks

import bovwdist
from bovwdist import (
    HSV,
    ORB,
    SIFT,
    VLAD,
    BagOfWords,
    DenseColour,
    DenseSIFT,
    FastSIFT,
    FisherVector,
    InputError,
    MeanVector,
    NeuralNetwork,
)
from bovwdist.config.loading import load_config
from bovwdist.encoding import ENCODINGS
from bovwdist.encoding.encoder import Encoder
from bovwdist.features import EXTRACTORS
from bovwdist.stages.vocabulary import incremental_pass
from bovwdist.vocabulary.gmm import Mixture
from bovwdist.vocabulary.kmeans import Codebook
from bovwdist.vocabulary.training import initial_centres, partial_fits

EXTRACTOR_TRANSFORMERS = [SIFT, FastSIFT, ORB, DenseSIFT, DenseColour, HSV]
ENCODERS = [BagOfWords, VLAD, FisherVector, MeanVector]


def test_each_built_in_kind_has_an_estimator_with_its_settings():
    by_kind = {estimator._extractor: estimator() for estimator in (*EXTRACTOR_TRANSFORMERS, NeuralNetwork)}
    assert {estimator._encoding for estimator in ENCODERS} == set(ENCODINGS.built_in.values())
    for kind in EXTRACTORS.built_in.values():
        assert kind().model_dump(exclude={"kind", "store"}).items() <= by_kind[kind].get_params().items()


@pytest.mark.parametrize("estimator", EXTRACTOR_TRANSFORMERS)
def test_a_path_gives_what_its_pixels_give(estimator, tmp_path):
    path = save(tmp_path / "scene.png", scene(0))
    by_path, by_text, in_memory = estimator().transform([path, str(path), scene(0)])
    assert len(in_memory)
    np.testing.assert_array_equal([by_path, by_text], [in_memory] * 2)
    with pytest.raises(InputError, match=r"gone\.png: No such file"):
        estimator().transform([tmp_path / "gone.png"])


def test_the_manuals_pipeline_rebuilds_photos(run, images):
    page = (Path(__file__).parents[1] / "docs/python.md").read_text()
    [code] = [block for block in re.findall(r"```python\n(.*?)```", page, re.DOTALL) if "FeatureUnion" in block]
    paths = sorted(images.glob("*/*"))
    names = {"paths": paths, "labels": [path.parent.name for path in paths]}
    exec(code, names)
    model, [union, _] = run(images, config="photos"), names["photos"]
    assert list(names["photos"].predict([texture(kind, 99) for kind in CLASSES])) == list(CLASSES)
    # Under the run's own words, it gives the run's vectors.
    for (_, (_, encoder)), fitted in zip(union.transformer_list, model.fitted.encoders(), strict=True):
        ours = encoder.encoder_
        assert ours.length == fitted.length
        assert ours.projection.arrays().keys() == fitted.projection.arrays().keys()  # so both fold, or neither
        encoder.encoder_ = Encoder(ours.encoding, fitted.projection, fitted.words)
    np.testing.assert_allclose(union.transform(paths[:3]), model.encode(paths[:3]), atol=1e-6)


# With a word for each texture, offsets from the words would be mere noise.
@pytest.mark.parametrize(("encoder", "words"), [(BagOfWords, [6, 12]), (VLAD, [1, 2]), (FisherVector, [1, 2])])
def test_a_pipeline_learns_inside_a_grid_search(encoder, words):
    images, labels = zip(*[(texture(kind, seed), kind) for kind in CLASSES for seed in range(6)], strict=True)
    pipeline = make_pipeline(DenseSIFT(step=6, bin_size=4, scales=2), encoder(), LinearSVC())
    search = GridSearchCV(pipeline, {f"{encoder.__name__.lower()}__words": np.array(words)}, cv=2, error_score="raise")
    restored = pickle.loads(pickle.dumps(search.fit(list(images), labels).best_estimator_))
    assert list(restored.predict([texture(kind, 99) for kind in CLASSES])) == list(CLASSES)


@pytest.mark.parametrize(("encoder", "length"), [(BagOfWords, 4), (VLAD, 4 * 37), (FisherVector, 2 * 4 * 37)])
def test_any_width_and_type_and_empty_images(encoder, length):
    rows = list(np.random.default_rng(0).integers(256, size=(5, 60, 37), dtype=np.uint8))
    fitted = encoder(words=4).fit(rows)
    vectors = fitted.transform([rows[0], np.zeros((0, 37)), None])
    assert vectors.shape == (3, length)
    np.testing.assert_allclose(np.linalg.norm(vectors, axis=1), [1, 0, 0], atol=1e-5)
    np.testing.assert_array_equal(clone(fitted).fit(rows).transform(rows[:1])[0], vectors[0])


@pytest.mark.parametrize("encoder", [BagOfWords, VLAD, FisherVector])
def test_with_a_mirror_order_an_image_has_its_mirror_images_vector(encoder):
    sift = DenseSIFT(step=1, bin_size=4, scales=1)
    images = [scene(seed, (80, 64)) for seed in range(4)]
    training = sift.transform(images[:3])
    both_ways = sift.transform([images[3], images[3][:, ::-1]])

    def cosine(mirror_order):
        original, flipped = encoder(words=8, mirror_order=mirror_order).fit(training).transform(both_ways)
        return original @ flipped

    assert cosine(None) < 0.995
    assert cosine(sift.mirror_order) > 0.999


def test_grey_and_rgb_agree():
    gray = scene(0)[..., 0]
    first, second, blank = SIFT(root=True).transform([gray, np.dstack([gray] * 3), gray * 0])
    np.testing.assert_array_equal(first, second)
    assert first.shape[1] == 128
    assert blank.shape == (0, 128)


def test_mistakes_are_named():
    rows = [np.random.default_rng(0).random((50, 8))]
    with pytest.raises(NotFittedError):
        VLAD().transform(rows)
    with pytest.raises(InputError, match="words cannot be 0"):
        VLAD(words=0).fit(rows)
    with pytest.raises(InputError, match="NaN"):
        VLAD(words=2).fit([rows[0] * np.nan])
    with pytest.raises(InputError, match="5 wide"):
        VLAD(words=2).fit(rows).transform([rows[0][:, :5]])
    for order in (DenseSIFT().mirror_order, np.roll(np.arange(8), 1), np.arange(8.0), True):
        with pytest.raises(InputError, match="mirror_order must list the descriptors' 8 columns"):
            VLAD(words=2, mirror_order=order).fit(rows)
    with pytest.raises(InputError, match="uint8"):
        DenseSIFT().transform([np.zeros((50, 50))])


@pytest.mark.parametrize("estimator", [estimator() for estimator in EXTRACTOR_TRANSFORMERS + ENCODERS], ids=repr)
@pytest.mark.parametrize(
    "check",
    [  # those that do not pass a matrix of samples, as these take lists of arrays
        estimator_checks.check_estimator_cloneable,
        estimator_checks.check_estimator_repr,
        estimator_checks.check_no_attributes_set_in_init,
        estimator_checks.check_parameters_default_constructible,
        estimator_checks.check_get_params_invariance,
        estimator_checks.check_set_params,
        estimator_checks.check_do_not_raise_errors_in_init_or_set_params,
        estimator_checks.check_mixin_order,
        estimator_checks.check_valid_tag_types,
    ],
)
def test_scikit_learns_own_checks(estimator, check):
    check(type(estimator).__name__, estimator)


@pytest.mark.parametrize(("estimator", "kind"), [(BagOfWords(), "vq"), (VLAD(), "vlad"), (FisherVector(), "fisher")])
def test_the_defaults_are_a_runs(estimator, kind):
    settings = load_config({"encoding": {"kind": kind}}).variants[0].channels["main"].vocabulary
    shared = {name: value or 0 for name, value in estimator.get_params().items() if name in dict(settings)}
    assert len(shared) >= 4
    assert shared == settings.model_dump(include=set(shared))


def test_the_mini_batch_pass_is_the_same_with_and_without_dask_ml():
    blocks = [partial(np.copy, block) for block in np.random.default_rng(0).random((5, 300, 16), np.float32)]
    plain, wrapped = (initial_centres(Codebook, blocks, (40, 16), 0, own) for own in (partial_fits, incremental_pass))
    np.testing.assert_array_equal(plain, wrapped)
    assert not np.array_equal(plain, initial_centres(Mixture, blocks, (40, 16), 0))


def test_every_public_name_has_a_docstring():
    public = [getattr(bovwdist, name) for name in bovwdist.__all__ if name != "__version__"]
    methods = [
        member
        for owner in (bovwdist.Model, SIFT, FisherVector)
        for name, member in inspect.getmembers(owner, inspect.isfunction)
        if not name.startswith("_")
    ]
    assert [item for item in (*public, *methods) if not inspect.getdoc(item)] == []
