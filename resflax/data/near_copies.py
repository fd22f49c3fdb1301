"""Finds the images that show one picture: resized, recompressed, exposed anew, slightly shifted, or the next frame.

Each image has a grey thumbnail, of which only the detail counts, and not its brightness or contrast. A coarse search
finds each image's likeliest matches, and a fine one measures their distance, which is one less their best correlation
over small shifts. Every product is of small whole numbers, and so is exact: any machine finds the same groups.
"""

import hashlib
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image

from resflax.runtime.cache import remembered
from resflax.runtime.threads import CORES, ahead

VERSION = 1
"""Raise this when the search changes."""
SIDE = 32
"""Of a thumbnail."""
SHIFT = 2
"""The pixels of a thumbnail by which two copies may be shifted."""
FREQUENCIES, MATCHES = 10, 12
"""The coarse search compares this many frequencies along each axis, and keeps this many matches for each image."""
LIMIT = 150_000
"""The search is quadratic, so a larger set is cut into runs of this many images, which are searched apart."""
DISTANCES = 0.2 * 0.5 ** (np.arange(12) / 2)
"""The distances at which clusters are tried, from the widest down."""
LOOSEST = 0.3
GROWTH, FEW = 1.25, 20
"""A cluster stands apart if twice the distance, up to `LOOSEST`, multiplies it by no more than this and adds a few."""
MOST_OF_A_CLASS = 0.9
"""A cluster with more of a class than this would leave nothing to test on."""
ALIKE = 0.06

Links = tuple[np.ndarray, np.ndarray]
"""Pairs of images, as two arrays of indices."""


class NearCopies(NamedTuple):
    groups: np.ndarray
    """For each image, the lowest index among it and its near copies."""
    alike_classes: list[int]
    """The classes that are not grouped, although nearly all their images are within `ALIKE` of another."""


def thumbnail(picture: Image.Image | np.ndarray) -> np.ndarray:
    """Shrink the whole of a picture, or of an HWC array of bytes, to a grey square."""
    if isinstance(picture, np.ndarray):
        picture = Image.fromarray(picture if picture.shape[-1] == 3 else picture.mean(axis=-1).astype(np.uint8))
    return np.asarray(picture.resize((SIDE, SIDE), Image.Resampling.BICUBIC, reducing_gap=2).convert("L"))


def near_copy_groups(images: Any, labels: np.ndarray) -> np.ndarray:
    """Return the groups of `near_copies`, for NHWC images that have no thumbnails yet."""
    return near_copies(np.stack([*map(thumbnail, images)]), labels).groups


def near_copies(thumbnails: np.ndarray, labels: np.ndarray) -> NearCopies:

    def search() -> tuple[list[int], list[int]]:
        groups, alike = list[int](), list[int]()
        for start in range(0, len(labels), LIMIT):
            run = slice(start, start + LIMIT)
            contents, plain = without_common_frame(thumbnails[run], labels[run]), plainness(thumbnails[run])
            matches = likeliest_matches(contents)
            distance = distances(contents, matches) * np.minimum(plain[:, None], plain[matches])
            found = distinct_clusters(matches, distance, labels[run])
            groups, alike = groups + (start + found.groups).tolist(), alike + found.alike_classes
        return groups, alike

    hashes = [hashlib.sha256(np.ascontiguousarray(array)).hexdigest() for array in (thumbnails, labels)]
    groups, alike = remembered(["near copies", VERSION, LIMIT, hashes], search)
    return NearCopies(np.array(groups), alike)


def without_common_frame(thumbnails: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Take out a pattern that dominates every class, such as a scanner's round border or the jig that holds a part."""
    sample = slice(None, None, len(labels) // 2000 + 1)
    details, frame = detail(thumbnails[sample]).astype(float), thumbnails[sample].mean(axis=0)
    pattern = detail(frame[None])[0].astype(float)
    lengths = np.linalg.norm(details, axis=(1, 2)) * np.linalg.norm(pattern)
    likeness, classes = np.tensordot(details, pattern) / lengths.clip(1), np.unique(labels[sample])
    if len(classes) < 2 or min(np.median(likeness[labels[sample] == label]) for label in classes) < 0.7:
        return thumbnails

    def less_frame(part: np.ndarray) -> np.ndarray:
        shares = np.tensordot(band_pass(part), pattern) / np.tensordot(band_pass(frame), pattern)
        return np.rint(part - shares[:, None, None] * frame).astype(np.int16)

    return np.concatenate([*map(less_frame, pieces(thumbnails))])


def likeliest_matches(thumbnails: np.ndarray) -> np.ndarray:
    """Return a row of indices for each image: those whose low frequencies are most like its own."""
    count, frequency = len(thumbnails), np.hypot(*np.indices((FREQUENCIES,) * 2))
    basis = np.cos(np.pi / SIDE * np.outer(np.arange(FREQUENCIES), np.arange(SIDE) + 0.5))  # The cosine transform's.
    basis /= np.linalg.norm(basis, axis=1, keepdims=True)
    # A picture's amplitudes fall with their frequency, so without the weights a few would decide everything.
    coarse = np.concatenate([basis @ part @ basis.T * frequency for part in pieces(thumbnails)]).reshape(count, -1)
    coarse = coarse.round(6)  # A blank image has no frequencies, but for rounding.
    coarse = np.rint(2000 * coarse / np.linalg.norm(coarse, axis=1, keepdims=True).clip(1e-3)).astype(np.float32)
    # The best of each column of this table come first, which is several times quicker than ranking a whole row.
    width = min(count, 1024)
    padded = np.pad(coarse, [(0, -count % width), (0, 0)])

    def best(part: np.ndarray) -> np.ndarray:
        table = (part @ padded.T).reshape(len(part), -1, width)
        ranks = table.max(axis=1).astype(np.int64) * width - np.arange(width)  # No two are tied.
        kept = min(MATCHES + 1, width)
        columns = np.sort(np.argpartition(-ranks, kept - 1, axis=1)[:, :kept], axis=1)
        return np.take_along_axis(table, columns[:, None], axis=2).argmax(axis=1) * width + columns

    return np.concatenate([*map(best, pieces(coarse, 128))]).clip(max=count - 1)


def distances(thumbnails: np.ndarray, matches: np.ndarray) -> np.ndarray:
    """Return one less the best correlation of each image's detail with that of each of its `matches`."""
    details, side = np.concatenate([*ahead(detail, pieces(thumbnails), CORES)]), SIDE - 2 * SHIFT

    def measure(rows: np.ndarray) -> np.ndarray:
        shifted = sliding_window_view(np.float32(details[rows]), (side, side), (1, 2)).reshape(len(rows), -1, side**2)
        centres = np.float32(details[matches[rows], SHIFT:-SHIFT, SHIFT:-SHIFT]).reshape(len(rows), -1, side**2)
        a, b = (np.sqrt(np.vecdot(x, x), dtype=np.float64).clip(1) for x in (shifted, centres))
        return 1 - (shifted @ centres.mT / a[:, :, None] / b[:, None]).max(axis=1)

    return np.concatenate([*ahead(measure, pieces(np.arange(len(matches)), 32), CORES)])


def detail(thumbnails: np.ndarray) -> np.ndarray:
    """Return each thumbnail's `band_pass`, scaled to fill a byte."""
    band = band_pass(thumbnails)
    return np.rint(127 * band / np.abs(band).max(axis=(1, 2), keepdims=True).clip(0.5)).astype(np.int8)


def band_pass(thumbnails: np.ndarray) -> np.ndarray:
    """Return the difference of two blurs, which leaves out both noise and shading."""
    from scipy import ndimage

    fine, coarse = (ndimage.gaussian_filter1d(np.eye(SIDE), sigma, axis=0) for sigma in (0.7, 2))
    return fine @ thumbnails @ fine.T - coarse @ thumbnails @ coarse.T


def plainness(thumbnails: np.ndarray) -> np.ndarray:
    """Return a factor of 1 to 5 for each image's distances. On a blank ground, such as a digit's, less can differ."""
    flat = thumbnails.reshape(len(thumbnails), -1)
    blank = np.concatenate([np.mean(part[:, 1:] == part[:, :-1], axis=1) for part in pieces(flat)])
    return 1 + 8 * (blank - 0.4).clip(0, 0.5)


def distinct_clusters(matches: np.ndarray, distance: np.ndarray, labels: np.ndarray) -> NearCopies:
    """Group the images that are near each other and stand apart from the rest.

    Images of one kind, such as handwritten ones, can each be near some other and so form a long chain. Such a cluster
    grows quickly with the distance, or takes in nearly all of its class. It is then tried again at a smaller distance.
    """
    count, alike = len(labels), set[int]()
    images, groups, is_open = np.indices(matches.shape)[0], np.arange(count), np.ones(count, bool)
    few = np.full(count, FEW)
    for limit in DISTANCES:
        clusters, loose = (
            connected(count, (images[distance < d], matches[distance < d])) for d in (limit, min(2 * limit, LOOSEST))
        )
        size, loose_size = (np.bincount(numbers)[numbers] for numbers in (clusters, loose))
        _, cell, counts = np.unique(loose * (int(labels.max()) + 1) + labels, return_inverse=True, return_counts=True)
        fills_class = counts[cell] > np.maximum(MOST_OF_A_CLASS * np.bincount(labels)[labels], 1)
        is_distinct = is_open & (loose_size <= GROWTH * size + few) & ~np.isin(loose, loose[fills_class])
        groups[is_distinct], is_open = clusters[is_distinct], is_open & ~is_distinct
        few[fills_class] = 0  # Where everything looks alike, a copy must stand wholly apart.
        alike.update(labels[fills_class].tolist() if 2 * limit < ALIKE else ())
    return NearCopies(groups, sorted(alike))


def connected(count: int, links: Links) -> np.ndarray:
    """Return for each of `count` images the lowest index among those that it is linked to, however indirectly."""
    from scipy import sparse  # It is slow to import, and `predict` does without.

    graph = sparse.coo_array((np.ones(len(links[0]), bool), links), shape=(count, count))
    return first_of(sparse.csgraph.connected_components(graph, directed=False)[1])


def first_of(values: np.ndarray) -> np.ndarray:
    """Return for each value the index at which it first occurs."""
    _, firsts, numbers = np.unique(values, return_index=True, return_inverse=True)
    return firsts[numbers]


def pieces(array: np.ndarray, size: int = 256) -> list[np.ndarray]:
    return [array[start : start + size] for start in range(0, len(array), size)]
