import pickle

import numpy as np
import pytest
from pictures import CLASSES, scene, texture
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

from bovwdist import SIFT, VLAD, BagOfWords, DenseSIFT, FisherVector, InputError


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
    with pytest.raises(InputError, match="uint8"):
        DenseSIFT().transform([np.zeros((50, 50))])
