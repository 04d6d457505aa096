"""Find the files that hold one picture: the same bytes, or the same look after re-saving or resizing.

Taking two pictures for copies costs little, since they merely share a side of a split. Missing a copy leaks it.
"""

from collections.abc import Sequence

import numpy as np
from scipy.ndimage import gaussian_filter
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from tpuready.train.images.decode import Array, Decoder, Thumbnail
from tpuready.train.images.loader import on_threads
from tpuready.train.images.messages import ImageError
from tpuready.train.supervision import supervisor

_SIDE = 12  # of a thumbnail
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
# The root mean square by which the thumbnails of copies may differ, in levels of 255. Their grey must also differ by
# less than it varies within them, or all faint pictures would be copies.
_MOST_IN_GREY, _MOST_IN_COLOUR = 6.0, 9.0
_SHARE_OF_CONTRAST = 0.8
_ROUNDING = 0.4
_BLUR = 1.2  # pixels of a thumbnail
_NEIGHBOURS = 6
_PAIRS_AT_ONCE = 4096
# Look-alikes beyond the most, or beyond a few that make half a class, are a kind of picture and not copies of one.
_FEW_VERSIONS, _MOST_VERSIONS = 4, 64
_TIGHTENING = (1, 1 / 2, 1 / 4, 1 / 8, 0, -1)  # the greatest distance that joins; the last joins nothing


def find_copies(
    paths: Sequence[str], digests: Sequence[str], labels: Array, decoder: Decoder, threads: int | None
) -> list[list[int]]:
    """Return the groups of files that hold one picture, as sorted positions."""
    if supervisor().made_up_files:
        return []

    def thumbnail(file: int) -> Thumbnail | None:
        try:
            return decoder.thumbnail(paths[file], _SIDE)
        except ImageError:  # it is named when its batch is read
            return None

    # A version is the first file with given bytes.
    firsts: dict[str, int] = {}
    version_of = np.array([firsts.setdefault(digest, file) for file, digest in enumerate(digests)])
    thumbnails = dict(zip(firsts.values(), on_threads(thumbnail, list(firsts.values()), threads), strict=True))
    readable = {version: each for version, each in thumbnails.items() if each is not None}
    if not readable:
        return []
    pixels, source_sides = map(np.array, zip(*readable.values(), strict=True))
    pairs = _candidates(pixels)
    parts = np.array_split(pairs, len(pairs) // _PAIRS_AT_ONCE + 1)
    distances = np.concatenate([_distances(pixels[part], source_sides[part]) for part in parts])
    picture_of = _pictures(version_of, labels, np.array(list(readable))[pairs], distances)
    if not _some_class_has_two(picture_of, labels):
        picture_of = version_of
    if not _some_class_has_two(picture_of, labels) and (pixels == pixels[:, :1, :1]).all():
        return []  # each class is one flat colour: placeholders to try a program with, and no pictures
    groups: dict[int, list[int]] = {}
    for file, picture in enumerate(picture_of.tolist()):
        groups.setdefault(picture, []).append(file)
    return [files for files in groups.values() if len(files) > 1]


def _candidates(thumbnails: Array) -> Array:
    """Return the (n, 2) pairs of thumbnails that are worth comparing."""
    firsts: dict[bytes, int] = {}
    first_equal = np.array([firsts.setdefault(each.tobytes(), at) for at, each in enumerate(thumbnails)])
    distinct = np.array(list(firsts.values()))
    # Comparing all pairs would take quadratic time. A copy is among the nearest by its 4x4 grey.
    blocks = thumbnails.reshape(-1, 4, _SIDE // 4, 4, _SIDE // 4, 3).mean(axis=(2, 4), dtype=np.float32)[distinct]
    points = np.hstack([(blocks @ _LUMA).reshape(-1, 16), blocks.mean(axis=(1, 2))])
    reach = _MOST_IN_GREY * points.shape[1] ** 0.5
    _, nearest = KDTree(points).query(points, _NEIGHBOURS + 1, eps=2, distance_upper_bound=3 * reach)
    one, rank = np.nonzero(np.asarray(nearest) < len(points))
    pairs = np.stack([distinct[one], distinct[np.asarray(nearest)[one, rank]]], axis=1)
    pairs = np.vstack([pairs, np.stack([np.arange(len(thumbnails)), first_equal], axis=1)])
    return np.asarray(pairs[pairs[:, 0] != pairs[:, 1]])


def _distances(thumbnails: Array, source_sides: Array) -> Array:
    """Return how far apart (n, 2, side, side, 3) thumbnails are, as a share of what copies may differ by."""
    pairs = thumbnails.astype(np.float32)
    # A tiny copy has lost detail that the thumbnail of its original still shows.
    shrunk = (source_sides[:, 0] != source_sides[:, 1]) & (source_sides.min(axis=1) < 4 * _SIDE)
    pairs[shrunk] = gaussian_filter(pairs[shrunk], _BLUR, axes=(2, 3))
    difference = pairs[:, 0] - pairs[:, 1]
    in_colour = np.sqrt(np.square(difference).mean(axis=(1, 2, 3)))
    in_grey = np.sqrt(np.square(difference @ _LUMA).mean(axis=(1, 2)))
    contrast = (pairs @ _LUMA).std(axis=(2, 3)).min(axis=1)
    most_in_grey = np.minimum(_MOST_IN_GREY, _SHARE_OF_CONTRAST * contrast + _ROUNDING)
    return np.maximum(in_colour / _MOST_IN_COLOUR, in_grey / most_in_grey)


def _pictures(version_of: Array, labels: Array, pairs: Array, distances: Array) -> Array:
    """Number each file's picture. Where look-alikes chain into a crowd, only ever closer ones stay joined."""
    count = len(version_of)
    versions, classes = np.unique(np.stack([version_of, labels]), axis=1)
    class_sizes = np.bincount(classes)
    joined, in_crowd = np.ones((2, len(pairs)), bool)
    for limit in _TIGHTENING:
        joined &= (distances <= limit) | ~in_crowd
        graph = coo_array((np.ones(joined.sum()), pairs[joined].T), shape=(count, count))
        picture_of = connected_components(graph, directed=False)[1]
        (pictures, in_class), sizes = np.unique(np.stack([picture_of[versions], classes]), axis=1, return_counts=True)
        crowds = pictures[sizes > np.clip(class_sizes[in_class] // 2, _FEW_VERSIONS, _MOST_VERSIONS)]
        if not len(crowds):
            break
        in_crowd = np.isin(picture_of[pairs[:, 0]], crowds)
    return np.asarray(picture_of[version_of])


def _some_class_has_two(picture_of: Array, labels: Array) -> bool:
    return bool(np.unique(np.stack([picture_of, labels]), axis=1).shape[1] > len(np.unique(labels)))
