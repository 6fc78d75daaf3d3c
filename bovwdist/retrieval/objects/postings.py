"""The inverted file of one shard: its keypoints in order of their words. An entry takes 21 bytes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bovwdist.retrieval.objects.tree import Signed
from bovwdist.simd import kernel, simd

# A frame's bytes are x and y as fractions of the image, then the logarithm of sigma, and the angle.
_SMALLEST_LOG_SIGMA, _STEPS_PER_OCTAVE = -12, 21
MOST_BITS_APART = 46
_PROBES_AHEAD = 6  # whose lists are prefetched
_ENTRIES_PER_CACHE_LINE = 4
_USUAL_MATCHES = 1 << 18  # if there are more, the scan is repeated
_WEIGHTS = np.exp(-((np.arange(MOST_BITS_APART + 1) / 24) ** 2)).astype(np.float32)  # by the bits that differ


_Columns = tuple[np.ndarray, np.ndarray, np.ndarray]  # signatures, positions and frames


class Probes(NamedTuple):
    """A query's keypoints under each of their words, in order of word, so that a scan moves forward through memory."""

    words: np.ndarray
    signatures: np.ndarray
    keypoints: np.ndarray  # the index of each one's
    frames: np.ndarray  # by keypoint

    @classmethod
    def of(cls, signed: Signed, frames: np.ndarray) -> "Probes":
        order = np.argsort(signed.words, axis=None, kind="stable")
        keypoints = order // signed.words.shape[1]
        return cls(signed.words.ravel()[order], signed.signatures.reshape(-1, 2)[order], keypoints, frames)


class Matches(NamedTuple):
    """Pairs of a query's keypoint and an entry, image by image."""

    edges: np.ndarray  # position p's are those from edges[p] to edges[p + 1]
    keypoints: np.ndarray
    entries: np.ndarray
    weights: np.ndarray


@dataclass(frozen=True)
class Postings:
    """Its fields are what is stored."""

    starts: np.ndarray  # (words + 1,) uint32: where each word's entries start
    signatures: np.ndarray  # (entries, 2) uint64
    positions: np.ndarray  # (entries,) uint8: the image's, in the shard; uint16 once shards are joined
    frames: np.ndarray  # (entries, 4) uint8
    sizes: np.ndarray  # (images, 2): width and height in pixels

    @classmethod
    def of(
        cls, signed: Signed, points: np.ndarray, counts: np.ndarray, sizes: np.ndarray, word_count: int
    ) -> "Postings":
        """Build postings from the words and stored points of one image after another, and each image's count."""
        words, signatures = signed.words[:, 0], signed.signatures[:, 0]
        positions = np.repeat(np.arange(len(counts), dtype=np.uint8), counts)
        frames = _frame_bytes(points.reshape(-1, 4)).astype(np.uint8)
        order = np.argsort(words, kind="stable")
        starts = np.append(0, np.cumsum(np.bincount(words, minlength=word_count))).astype(np.uint32)
        return cls(starts, signatures[order], positions[order], frames[order], sizes)

    @classmethod
    def joined(cls, shards: Sequence["Postings"]) -> "Postings":
        """Join several shards into one, with their images one after another.

        A scan is much quicker along longer lists.
        """
        starts = np.stack([shard.starts for shard in shards]).sum(axis=0, dtype=np.uint32)
        count, sizes = int(starts[-1]), np.concatenate([shard.sizes for shard in shards])
        whole = cls(
            starts, np.empty((count, 2), np.uint64), np.empty(count, np.uint16), np.empty((count, 4), np.uint8), sizes
        )
        ends, first_position = starts[:-1].copy(), 0  # of the lists so far
        for shard in shards:
            positions = shard.positions + np.uint16(first_position)
            source = shard.signatures, positions, shard.frames.view(np.uint32).ravel()
            _append(
                shard.starts, source, ends, (whole.signatures, whole.positions, whole.frames.view(np.uint32).ravel())
            )
            first_position += len(shard.sizes)
        return whole

    @cached_property
    def keypoint_counts(self) -> np.ndarray:
        """The number of keypoints of the image at each position."""
        return np.bincount(self.positions, minlength=len(self.sizes))

    def frames_of(self, entries: np.ndarray) -> np.ndarray:
        """Return the frames of these entries, in the form that `Keypoints` has."""
        return decoded_frames(self.frames[entries], self.sizes[self.positions[entries]])

    def as_probes(self, entries: np.ndarray) -> Probes:
        """Turn some ascending entries of one image into a query."""
        words = np.searchsorted(self.starts, entries.astype(np.uint32), side="right") - 1
        return Probes(words, self.signatures[entries], np.arange(len(entries)), self.frames_of(entries))

    def match(self, probes: Probes, is_wanted: np.ndarray) -> Matches:
        """Match probes with the images of the mask.

        Many matches of a keypoint in one image count little more than one.
        """
        room = _USUAL_MATCHES
        while (count := _scan(probes, self.starts, self.signatures, found := np.empty((room, 3), np.uint32))) > room:
            room = count
        matches = Matches(
            edges=np.zeros(len(self.sizes) + 2, np.int64),
            keypoints=np.empty(count, np.uint32),
            entries=np.empty(count, np.uint32),
            weights=np.empty(count, np.float32),
        )
        _by_image(found[:count], self.positions, is_wanted, np.zeros(len(probes.frames), np.float32), matches)
        edges = matches.edges[:-1]
        return Matches(edges, *(column[: edges[-1]] for column in matches[1:]))


def decoded_frames(stored: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Decode keypoint frames from their stored bytes and the size of each one's image."""
    width, height = (sizes / sizes.max(axis=1, keepdims=True, initial=1)).T
    x, y, log_sigma, angle = stored.T.astype(np.float32)
    sigma = np.exp2(log_sigma / _STEPS_PER_OCTAVE + _SMALLEST_LOG_SIGMA)
    frames = [x / 255 * width, y / 255 * height, sigma * width, angle * (2 * math.pi / 256)]
    return np.stack(frames, axis=1, dtype=np.float32)


def _frame_bytes(points: np.ndarray) -> np.ndarray:
    x, y, sigma, angle = points.T
    log_sigma = (np.log2(sigma) - _SMALLEST_LOG_SIGMA) * _STEPS_PER_OCTAVE
    turns = np.rint(angle * (256 / (2 * math.pi))) % 256
    return np.rint(np.column_stack([255 * x, 255 * y, log_sigma, turns])).clip(0, 255)


@kernel
def _append(starts: np.ndarray, source: _Columns, ends: np.ndarray, target: _Columns) -> None:
    """Add each word's entries to the end of its list."""
    signatures, positions, frames = source
    all_signatures, all_positions, all_frames = target
    for word in range(len(ends)):
        for entry in range(np.uint64(starts[word]), np.uint64(starts[word + 1])):
            place = np.uint64(ends[word])
            all_signatures[place, 0], all_signatures[place, 1] = signatures[entry, 0], signatures[entry, 1]
            all_positions[place] = positions[entry]
            all_frames[place] = frames[entry]
            ends[word] += 1


@kernel
def _scan(probes: Probes, starts: np.ndarray, signatures: np.ndarray, found: np.ndarray) -> int:
    """List each match's keypoint, entry and bits apart. Returns their number, even if `found` has too little room."""
    words, wanted, keypoints, _ = probes
    count = 0
    for probe in range(len(words)):
        upcoming = words[min(probe + _PROBES_AHEAD, len(words) - 1)]
        for entry in range(starts[upcoming], starts[upcoming + 1], _ENTRIES_PER_CACHE_LINE):
            simd.prefetch(signatures, 2 * entry)
        word = np.uint64(words[probe])
        low, high = wanted[probe, 0], wanted[probe, 1]
        for entry in range(np.uint64(starts[word]), np.uint64(starts[word + np.uint64(1)])):
            apart = simd.count_bits(signatures[entry, 0] ^ low) + simd.count_bits(signatures[entry, 1] ^ high)
            if apart <= np.uint64(MOST_BITS_APART):
                if count < len(found):
                    found[count, 0], found[count, 1], found[count, 2] = keypoints[probe], entry, apart
                count += 1
    return count


@kernel
def _by_image(found: np.ndarray, positions: np.ndarray, is_wanted: np.ndarray, sums: np.ndarray, out: Matches) -> None:
    """Sort matches by image, with a counting sort.

    Each weight w then becomes w sqrt(w / sum w), over its keypoint's matches in the image.
    """
    edges, keypoints, entries, weights = out
    for match in range(len(found)):
        position = positions[found[match, 1]]
        edges[position + 2] += is_wanted[position]
    for position in range(2, len(edges)):
        edges[position] += edges[position - 1]
    for match in range(len(found)):
        position = positions[found[match, 1]]
        if is_wanted[position]:
            place = edges[position + 1]
            edges[position + 1] += 1
            keypoints[place], entries[place], weights[place] = (
                found[match, 0],
                found[match, 1],
                _WEIGHTS[found[match, 2]],
            )

    for position in range(len(edges) - 2):
        in_image = range(edges[position], edges[position + 1])
        for match in in_image:
            sums[keypoints[match]] += weights[match]
        for match in in_image:
            weights[match] *= np.sqrt(weights[match] / sums[keypoints[match]])
        for match in in_image:
            sums[keypoints[match]] = 0
