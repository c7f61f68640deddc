"""Finds the duplicates of a photo: identical files, and re-encoded, resized or mirrored copies."""

from collections import defaultdict

import numpy as np
from scipy.fft import dctn
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from faceparts.data.preprocessing.fingerprints import THUMBNAIL_SIZE, THUMBNAIL_STD
from faceparts.data.records import Record

# Limits on the difference between two duplicates' thumbnails: its root mean square, and its maximum.
# A copy downscaled to 32 px stays within 0.04 and 0.15 standard deviations. Two photos of the London
# set, whose framing is constant, differ by at least 0.10 and 0.3.
_MAX_RMS_DIFFERENCE, _MAX_PIXEL_DIFFERENCE = 0.07 * THUMBNAIL_STD, 0.3 * THUMBNAIL_STD
_NEIGHBOUR_COUNT, _MAX_MERGE_ROUNDS = 6, 4
_CHUNK_SIZE = 4096
_MAX_HAMMING_DISTANCE = 4  # of 128 bits; two signatures this close share one of their 8 words
_MAX_CANDIDATES = 32


def group_duplicates(digests: np.ndarray, thumbnails: np.ndarray) -> np.ndarray:
    """Groups the photos that are duplicates of each other.

    Args:
        digests: [N] digests of the files' bytes.
        thumbnails: [N, 16, 16] results of `fingerprints.compute_thumbnail`.

    Returns:
        [N] group ids.
    """
    group_ids = np.unique(digests, return_inverse=True)[1]
    # A photo with more than _NEIGHBOUR_COUNT duplicates forms several groups, which later rounds merge.
    for _ in range(_MAX_MERGE_ROUNDS):
        representatives = np.unique(group_ids, return_index=True)[1]
        left, right = _find_duplicate_pairs(thumbnails[representatives])
        graph = coo_array((np.ones(len(left)), (left, right)), shape=(len(representatives),) * 2)
        components = connected_components(graph, directed=False)[1]
        group_ids = components[group_ids]
        if np.bincount(components).max() < _NEIGHBOUR_COUNT:
            break
    return group_ids


def _find_duplicate_pairs(thumbnails: np.ndarray) -> np.ndarray:
    """Returns [2, P] index pairs. It compares only nearest neighbours in the lowest frequencies."""
    duplicate_pairs = [np.empty((2, 0), int)]
    rows = np.flatnonzero(thumbnails.any((1, 2)))
    if not len(rows):
        return duplicate_pairs[0]
    spectra = _compute_spectra(thumbnails, 4)[rows]
    # Mirroring only negates the odd horizontal frequencies, so their magnitudes are invariant.
    spectra[:, :, 1::2] = np.abs(spectra[:, :, 1::2])
    tree = KDTree(spectra.reshape(len(rows), -1))
    max_distance = THUMBNAIL_SIZE * _MAX_RMS_DIFFERENCE
    for start in range(0, len(rows), _CHUNK_SIZE):
        queries = tree.indices[start : start + _CHUNK_SIZE]  # tree order, for cache locality
        _, neighbours = tree.query(
            tree.data[queries], _NEIGHBOUR_COUNT, eps=1, distance_upper_bound=max_distance
        )
        query_index, rank = np.nonzero(neighbours < len(rows))
        pairs = rows[np.stack([queries[query_index], neighbours[query_index, rank]])]
        pairs = pairs[:, pairs[0] != pairs[1]]
        first, second = thumbnails[pairs].astype(np.float32)
        is_duplicate = _are_similar(first, second) | _are_similar(first, second[:, :, ::-1])
        duplicate_pairs.append(pairs[:, is_duplicate])
    return np.concatenate(duplicate_pairs, 1)


def _are_similar(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    difference = np.abs(first - second)
    has_low_rms = (difference**2).mean((1, 2)) < _MAX_RMS_DIFFERENCE**2
    return has_low_rms & (difference.max((1, 2)) < _MAX_PIXEL_DIFFERENCE)


def _compute_spectra(thumbnails: np.ndarray, side: int) -> np.ndarray:
    """Returns the [N, side, side] lowest DCT coefficients, whose distances bound the pixels' below."""
    spectra = np.empty((len(thumbnails), side, side), np.float32)
    for start in range(0, len(thumbnails), _CHUNK_SIZE):
        chunk = thumbnails[start : start + _CHUNK_SIZE].astype(np.float32)
        coefficients = dctn(chunk, axes=(1, 2), norm="ortho")
        spectra[start : start + _CHUNK_SIZE] = coefficients[:, :side, :side]
    return spectra


def split_groups_by_face(
    photo_ids: np.ndarray, records: list[Record], windows: np.ndarray
) -> np.ndarray:
    """Splits duplicate groups by box position, so that the people in a group photo stay distinct.

    Args:
        photo_ids: [N] results of `group_duplicates`.
        records: Each row's record. Only those with an identity and a box are split off.
        windows: [N, 6] the cache's `window` column.

    Returns:
        [N] group ids, shared by the rows that show the same face in duplicates of one photo.
    """
    face_ids, row_count = photo_ids.copy(), len(photo_ids)
    faces_by_photo: dict[int, list[tuple[float, float, int]]] = defaultdict(list)
    for row in np.flatnonzero(np.bincount(photo_ids)[photo_ids] > 1).tolist():
        if records[row].identity is None or records[row].box is None:
            continue
        x, y, side, _, width, height = windows[row].tolist()
        known_faces = faces_by_photo[photo_ids[row]]
        for relative_x, relative_y, face_id in known_faces:
            if max(abs(relative_x * width - x), abs(relative_y * height - y)) < side / 4:
                face_ids[row] = face_id
                break
        else:
            face_ids[row] = row_count + row if known_faces else photo_ids[row]
            known_faces.append((x / width, y / height, face_ids[row]))
    return face_ids


def compute_signatures(thumbnails: np.ndarray) -> np.ndarray:
    """Computes the perceptual hashes of [N, 16, 16] thumbnails.

    Returns:
        [N, 2] int64: the signs of the 128 lowest DCT coefficients, which are too few to reconstruct
        a face. A blank image has zeros.
    """
    lowest_frequencies = np.argsort(np.hypot(*np.indices((13, 13))).ravel(), kind="stable")[1:129]
    signs = (_compute_spectra(thumbnails, 13) > 0).reshape(len(thumbnails), 13 * 13)
    return np.ascontiguousarray(np.packbits(signs[:, lowest_frequencies], axis=1)).view(np.int64)


def match_signatures(queries: np.ndarray, references: np.ndarray) -> np.ndarray:
    """Returns [N] booleans: which of [N, 2] query signatures match one of [M, 2] references."""
    queries = np.ascontiguousarray(queries).view(np.uint16)
    references = np.ascontiguousarray(references[references.any(1)]).view(np.uint16)
    has_match = np.zeros(len(queries), bool)
    for word in range(queries.shape[1]):
        ordered = references[np.argsort(references[:, word])]
        start = np.searchsorted(ordered[:, word], queries[:, word], "left")
        stop = np.searchsorted(ordered[:, word], queries[:, word], "right")
        for offset in range(_MAX_CANDIDATES):
            rows = np.flatnonzero(start + offset < stop)
            distances = np.bitwise_count(queries[rows] ^ ordered[start[rows] + offset]).sum(1)
            has_match[rows] |= distances <= _MAX_HAMMING_DISTANCE
    return has_match & queries.any(1)
