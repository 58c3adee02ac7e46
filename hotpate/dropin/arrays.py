"""Teachers' predictions as NumPy or torch arrays. Errors give an index and never a value."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hotpate.dropin.classes import Classes
from hotpate.dropin.tensors import as_numpy, is_tensor
from hotpate.teachers.backends.reductions import NO_VOTE, Floats, Votes
from hotpate.teachers.errors import InputError

_TILE_VALUES = 2**17  # fits in the processor's cache
_TILES_WORTH_THREADS = 32
_MOST_THREADS = 8  # with more, memory bandwidth is the limit

# Takes a number of queries and a float type. Returns a function from a tile to its votes.
Voter = Callable[[int, Any], Callable[[Floats], Votes]]


def count_votes(votes: Any, classes: int | Sequence[str]) -> NDArray[np.int64]:
    """Count the votes for each class. The counts are exact, so pass them to an `Aggregator`.

    >>> count_votes([2, 0, 2, -1], classes=4).tolist()
    [1, 0, 2, 0]
    >>> count_votes(["dog", None, "dog"], classes=["cat", "dog"]).tolist()
    [0, 2]

    Args:
        votes: [teachers] or [teachers, queries]. A vote is a class's name or position; -1 or None
            abstains.
        classes: the number of classes, or a list of their names. It must be public, and not taken
            from the votes.

    Returns:
        An array of counts, [classes] or [queries, classes].

    Raises:
        ValueError: for bad `classes`, a wrong shape, or a vote that is not among the classes.
    """
    declared = Classes.of(classes)
    values, count = declared.votes(votes), declared.count
    queries = 1 if values.ndim == 1 else values.shape[1]
    cells = (values + count * np.arange(queries))[values != NO_VOTE]
    return np.bincount(cells, minlength=queries * count).reshape(*values.shape[1:], count)


class Distributions:
    """[teachers, classes] or [teachers, queries, classes], read and checked a tile at a time."""

    def __init__(self, array: Any, are_logits: bool) -> None:
        array = array if is_tensor(array) else np.asarray(array)
        if array.ndim not in (2, 3) or array.shape[-1] < 1:
            raise ValueError(
                "expected [teachers, classes] or [teachers, queries, classes]; "
                "hard votes go to hotpate.count_votes"
            )
        self.are_logits = are_logits
        self.classes: int = array.shape[-1]
        self._has_queries = array.ndim == 3
        self._array = array if self._has_queries else array[:, None]
        self._tolerance = 2e-2 if array.itemsize == 2 else 1e-3
        sample = as_numpy(array[:0]).dtype
        if sample.kind not in "biuf":
            raise ValueError("probabilities and logits must be real numbers")
        self._dtype = np.promote_types(sample, np.float32)

    def vote(self, voter: Voter) -> Votes:
        teachers, queries, classes = self._array.shape
        votes = np.empty((teachers, queries), dtype=np.int64)
        # A tile's width must not depend on the number of teachers. The shared randomness is drawn
        # tile by tile, so one more teacher could otherwise change the others' votes.
        width = max(1, _TILE_VALUES // classes)
        for query in range(0, queries, width):
            columns = slice(query, min(queries, query + width))
            choose = voter(columns.stop - query, self._dtype)
            height = max(1, width // (columns.stop - query))
            vote_on = partial(self._vote_on, votes, choose, columns, height)
            starts = range(0, teachers, height)
            if len(starts) < _TILES_WORTH_THREADS:
                vote_on(starts)
                continue
            size = -(-len(starts) // min(os.cpu_count() or 1, _MOST_THREADS))
            with ThreadPoolExecutor(_MOST_THREADS) as threads:
                list(
                    threads.map(
                        vote_on, (starts[i : i + size] for i in range(0, len(starts), size))
                    )
                )
        return votes if self._has_queries else votes[:, 0]

    def _vote_on(
        self,
        votes: Votes,
        choose: Callable[[Floats], Votes],
        columns: slice,
        height: int,
        starts: range,
    ) -> None:
        for rows in (slice(start, start + height) for start in starts):
            votes[rows, columns] = choose(self.tile(rows, columns))

    def tile(self, teachers: slice, queries: slice) -> Floats:
        tile = as_numpy(self._array[teachers, queries]).astype(self._dtype, copy=False)
        self._check(tile, teachers.start, queries.start)
        return tile

    def _check(self, tile: Floats, teacher: int, query: int) -> None:
        if self.are_logits:
            good = np.isfinite(tile.max(axis=-1))
            fault = "has logits that are NaN, +inf or all -inf"
        else:
            with np.errstate(invalid="ignore", over="ignore"):
                good = (np.abs(tile.sum(axis=-1) - 1) <= self._tolerance) & (tile.min(axis=-1) >= 0)
            fault = (
                "is not a distribution: probabilities are not negative and sum to 1 over the last "
                "axis. For logits, pass logits=True"
            )
        if not good.all():
            row, column = np.argwhere(~good)[0]
            where = f", query {query + column}" if self._has_queries else ""
            raise InputError(f"teacher {teacher + row}{where} {fault}")
