"""VLFeat 0.9.21's dense SIFT and Fisher vector, through ctypes and on one thread. Needs Debian's libvlfeat1."""

import ctypes
from functools import cache

import cv2
import numpy as np

_SIFT_WIDTH = 128
_FLOAT32 = 1  # VL_TYPE_FLOAT
_IMPROVED = 3  # VL_FISHER_FLAG_IMPROVED: the signed square root, then unit length
_Size = ctypes.c_ulonglong


class _DenseSiftFilter(ctypes.Structure):
    """The start of VlDsiftFilter. Its accessors are inline, so the library does not export them."""

    _fields_ = (
        ("geometry", ctypes.c_int * 13),
        ("flat_window", ctypes.c_int),
        ("window_size", ctypes.c_double),
        ("count", ctypes.c_int),
        ("width", ctypes.c_int),
        ("frames", ctypes.POINTER(ctypes.c_double)),
        ("descriptors", ctypes.POINTER(ctypes.c_float)),
    )


@cache
def library() -> ctypes.CDLL:
    """Raises `OSError` if it is not installed."""
    loaded = ctypes.CDLL("libvl.so.1")
    loaded.vl_set_num_threads(_Size(1))
    loaded.vl_dsift_new_basic.restype = ctypes.POINTER(_DenseSiftFilter)
    return loaded


def dense_sift(gray: np.ndarray, step: int = 3, bin_size: int = 8) -> np.ndarray:
    """(n, 128) descriptors of unit length at one scale, with the flat window of VLFeat's fast mode."""
    if min(gray.shape) <= 3 * bin_size:  # the distance between a descriptor's outermost bins
        return np.zeros((0, _SIFT_WIDTH), np.float32)
    gray = _floats(gray)
    height, width = gray.shape
    sift = library().vl_dsift_new_basic(width, height, step, bin_size)
    sift.contents.flat_window = 1
    library().vl_dsift_process(sift, _pointer(gray))
    descriptors = np.ctypeslib.as_array(sift.contents.descriptors, (sift.contents.count, _SIFT_WIDTH)).copy()
    library().vl_dsift_delete(sift)
    return descriptors


def multiscale_sift(gray: np.ndarray, scales: int = 5) -> np.ndarray:
    """Dense SIFT of an 8-bit image at several sizes, each smaller by the root of 2."""
    image = gray.astype(np.float32) / 255
    factors = 2 ** (-np.arange(scales) / 2)
    sizes = (cv2.resize(image, None, fx=factor, fy=factor, interpolation=cv2.INTER_AREA) for factor in factors)
    return np.vstack([dense_sift(resized) for resized in sizes])


def fisher(rows: np.ndarray, means: np.ndarray, variances: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The improved Fisher vector of (n, width) rows: all mean blocks, then all variance blocks."""
    rows, means, variances, weights = map(_floats, (rows, means, variances, weights))
    words, width = means.shape
    vector = np.empty(2 * words * width, np.float32)
    library().vl_fisher_encode(
        _pointer(vector),
        _FLOAT32,
        _pointer(means),
        _Size(width),
        _Size(words),
        _pointer(variances),
        _pointer(weights),
        _pointer(rows),
        _Size(len(rows)),
        _IMPROVED,
    )
    return vector


def _floats(array: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(array, np.float32)


def _pointer(array: np.ndarray) -> ctypes.c_void_p:
    return array.ctypes.data_as(ctypes.c_void_p)
