"""Agreement with VLFeat, called through its C interface."""

import ctypes

import numpy as np
import pytest
from pictures import scene
from support import lacking

from bovwdist import DenseSIFT, FisherVector
from bovwdist.features.base import to_gray

POINTER, SIZE = ctypes.c_void_p, ctypes.c_uint64
# VlDsiftFilter's accessors are inline, so its fields are reached by their offsets.
USE_FLAT_WINDOW, FRAME_COUNT, DESCRIPTORS = 52, 64, 80


@pytest.fixture(scope="module")
def vl():
    try:
        library = ctypes.CDLL("libvl.so.1")
    except OSError:
        lacking("libvlfeat1")
    library.vl_dsift_new_basic.restype = POINTER
    library.vl_dsift_process.argtypes, library.vl_dsift_delete.argtypes = [POINTER, POINTER], [POINTER]
    library.vl_fisher_encode.argtypes = [
        POINTER,
        ctypes.c_uint32,
        POINTER,
        SIZE,
        SIZE,
        *[POINTER] * 3,
        SIZE,
        ctypes.c_int,
    ]
    return library


@pytest.mark.parametrize(("step", "bin_size"), [(3, 8), (2, 4), (4, 6)])
def test_dense_sift(vl, step, bin_size):
    gray = to_gray(scene(0)) // 2 + np.random.default_rng(0).integers(8, size=(150, 200), dtype=np.uint8)
    pixels, handle = gray.astype(np.float32), vl.vl_dsift_new_basic(200, 150, step, bin_size)
    ctypes.c_int.from_address(handle + USE_FLAT_WINDOW).value = 1
    vl.vl_dsift_process(handle, pixels.ctypes.data)
    size = 128 * ctypes.c_int.from_address(handle + FRAME_COUNT).value
    theirs = np.array((ctypes.c_float * size).from_address(POINTER.from_address(handle + DESCRIPTORS).value))
    vl.vl_dsift_delete(handle)
    [ours] = DenseSIFT(step, bin_size, scales=1).transform([gray])
    assert np.vecdot(ours, theirs.reshape(-1, 128)).min() > 0.9999


def test_fisher_vector(vl):
    *training, rows = DenseSIFT().transform([scene(seed) for seed in range(6)])
    fisher = FisherVector(words=16, pca=None).fit(training)
    theirs, improved = np.zeros(2 * 16 * 128, np.float32), 3
    means, variances, weights = (part.ctypes.data for part in (fisher.means_, fisher.variances_, fisher.weights_))
    vl.vl_fisher_encode(
        theirs.ctypes.data, 1, means, 128, 16, variances, weights, rows.ctypes.data, len(rows), improved
    )
    assert fisher.transform([rows])[0] @ theirs > 0.999
