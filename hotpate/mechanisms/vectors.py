"""Arithmetic on units' vectors in which no unit's result depends on another's."""

import numpy as np
from numpy.typing import NDArray

from hotpate.teachers.backends.reductions import Floats


def nearest(vectors: Floats, centres: Floats) -> NDArray[np.intp]:
    """A row at a time, since a product of matrices rounds a row by how many others there are."""
    return np.array([(centres @ vector.copy()).argmax() for vector in vectors], dtype=np.intp)


def directions(vectors: Floats) -> Floats:
    """Rows of length 1 at most, whatever the embedding model gave. The costs rest on that."""
    finite = np.where(np.isfinite(vectors), vectors, 0).astype(np.float64)
    lengths = np.linalg.norm(finite, axis=1, keepdims=True)
    result: Floats = finite / np.maximum(1e-12, lengths * (1 + 1e-12))
    return result
