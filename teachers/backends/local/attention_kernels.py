"""Attention on a CPU, compiled by Numba. attention.py explains rows and cells.

Rows are taken a few at a time, so that the shared start is read once for all of them. Each query
has its own sums, which are added in the order of its text, so its bits are the same in any batch.
Heads are padded with zeros to whole vectors.
"""

import numpy as np
import torch
from numba import prange
from numpy import float32, uint64

from .kernels import Array, compiled, exp, largest
from .vectors import LANES, dot, load, multiply_add, prefetch, splat, store

_TILE = 8  # rows
_BLOCK = 4  # queries whose sums fit in the registers of AVX-512; elsewhere one query's do
_HAS_WIDE_REGISTERS = torch.backends.cpu.get_cpu_capability() == "AVX512"
_LINE_BYTES = 64


@compiled(parallel=False, reorders=False)
def _product(
    left: Array, right: Array, depth: int, out: Array, cache: Array, wanted: Array, offset: int
) -> None:
    """out = left[:, :depth] @ right, with `right` as panels: [columns / LANES, rows, LANES].

    Meanwhile the heads of `cache` at `wanted` + `offset` are fetched from memory.
    """
    width, step = out.shape[1], _BLOCK if _HAS_WIDE_REGISTERS else 1
    fetched, share = 0, len(wanted) * step // max(1, len(right) * len(left)) + 1
    for panel in range(len(right)):
        start = panel * right.shape[1] * LANES
        for first in range(0, len(left), step):
            for index in range(fetched, min(fetched + share, len(wanted))):
                for line in range(0, cache.shape[3], _LINE_BYTES // cache.itemsize):
                    prefetch(cache, wanted[index] + offset + line)
            fetched += share
            row = uint64(first)
            a = b = c = d = splat(0)
            for i in range(uint64(depth)):
                column = load(right, start + np.int64(i) * LANES)
                a = multiply_add(splat(left[row, i]), column, a)
                if _HAS_WIDE_REGISTERS:
                    b = multiply_add(splat(left[row + uint64(1), i]), column, b)
                    c = multiply_add(splat(left[row + uint64(2), i]), column, c)
                    d = multiply_add(splat(left[row + uint64(3), i]), column, d)
            at = first * width + panel * LANES
            store(out, at, a)
            if _HAS_WIDE_REGISTERS:
                store(out, at + width, b)
                store(out, at + 2 * width, c)
                store(out, at + 3 * width, d)


@compiled(parallel=False)
def _exponentiate(scores: Array, scale: float32) -> float32:
    """Replaces `scores` with the numerators of softmax(scale · scores). Returns its denominator."""
    top, denominator = largest(scores), float32(0)
    for i in range(len(scores)):
        scores[i] = exp((scores[i] - top) * scale)
        denominator += scores[i]
    return denominator


@compiled(parallel=False, reorders=False)
def _weigh(
    queries: Array,
    cache: Array,
    visible: Array,
    offset: int,
    shared: int,
    hidden: int,
    scale: float32,
    scores: Array,
    factors: Array,
) -> None:
    """Adds a row's `visible` keys to its queries' scores over the start, and takes the softmax.

    The start's first `hidden` places are outside the window. `factors` will normalise the result.
    """
    size, end = queries.shape[1], shared + len(visible)
    width = -(-end // LANES) * LANES
    for query in range(len(queries)):
        for place in range(uint64(hidden)):
            scores[query, place] = -np.inf
        for place in range(uint64(shared), uint64(width)):
            scores[query, place] = 0 if place < end else -np.inf
        for i in range(0, size, LANES):
            part = load(queries, query * size + i)
            for place in range(uint64(len(visible))):
                key = load(cache, visible[place] + offset + i)
                scores[query, uint64(shared) + place] += dot(part, key)
    for query in range(len(queries)):
        factors[query] = float32(1) / _exponentiate(scores[query][:width], scale)


@compiled(parallel=False, reorders=False)
def _mix(
    weights: Array,
    factors: Array,
    sums: Array,
    cache: Array,
    visible: Array,
    offset: int,
    shared: int,
    out: Array,
) -> None:
    """Adds a row's `visible` values to its queries' `sums` over the start."""
    size = out.shape[1]
    for query in range(len(out)):
        for i in range(0, size, LANES):
            mixed = load(sums, query * size + i)
            for place in range(uint64(len(visible))):
                weight = splat(weights[query, uint64(shared) + place])
                mixed = multiply_add(weight, load(cache, visible[place] + offset + i), mixed)
            store(out, query * size + i, multiply_add(mixed, splat(factors[query]), splat(0)))


@compiled(parallel=False, reorders=False)
def _attend_tile(
    heads: Array,
    keys: Array,
    values: Array,
    cache: Array,
    cells: Array,
    lengths: Array,
    window: int,
    scale: float32,
    out: Array,
) -> None:
    (rows, query_heads, size), key_heads, shared = out.shape, cache.shape[2], values.shape[2]
    # Where in the cache each visible cell starts, one row's after another's.
    visible, ends = np.empty(lengths.sum(), np.int64), np.zeros(rows + 1, np.int64)
    for row in range(rows):
        count = min(lengths[row], window)
        for place in range(count):
            cell = cells[row, lengths[row] - count + place]
            visible[ends[row] + place] = cell * 2 * key_heads * size
        ends[row + 1] = ends[row] + count
    visible, group = visible[: ends[rows]], query_heads // key_heads
    height, width = -(-rows * group // _BLOCK) * _BLOCK, shared + lengths.max() + LANES
    queries, sums = np.zeros((height, size), float32), np.zeros((height, size), float32)
    scores, factors = np.zeros((height, width // LANES * LANES), float32), np.empty(height, float32)
    for key_head in range(key_heads):
        head, key, value = key_head * group, key_head * size, (key_heads + key_head) * size
        for row in range(rows):
            for i in range(0, group * size, LANES):
                query = load(heads, (row * heads.shape[1] + head) * size + i)
                store(queries, row * group * size + i, query)
        _product(queries, keys[key_head], size, scores, cache, visible, key)
        for row in range(rows):
            a, b, seen = row * group, (row + 1) * group, visible[ends[row] : ends[row + 1]]
            hidden = min(shared, max(0, shared + lengths[row] - window))
            _weigh(queries[a:b], cache, seen, key, shared, hidden, scale, scores[a:b], factors[a:b])
        _product(scores, values[key_head], shared, sums, cache, visible, value)
        for row in range(rows):
            a, b, seen = row * group, (row + 1) * group, visible[ends[row] : ends[row + 1]]
            result = out[row][head : head + group]
            _mix(scores[a:b], factors[a:b], sums[a:b], cache, seen, value, shared, result)


@compiled(parallel=True)
def attend(
    heads: Array,
    keys: Array,
    values: Array,
    cache: Array,
    cells: Array,
    lengths: Array,
    window: int,
    scale: float,
    threads: int,
    out: Array,
) -> None:
    """Stores each row's key and value, and attends over the shared start and the row's cells.

    `keys` and `values` are the shared start's, as panels for each key head.
    """
    rows = len(heads)
    for row in prange(rows):
        new, cell = heads[row, out.shape[1] :], cache[cells[row, lengths[row] - 1]]
        for i in range(0, cell.size, LANES):
            store(cell, i, load(new, i))
    tiles = min(rows, -(-rows // (_TILE * threads)) * threads)
    for tile in prange(tiles):
        a, b = np.int64(tile) * rows // tiles, (np.int64(tile) + 1) * rows // tiles
        own = cells[a:b], lengths[a:b]
        _attend_tile(heads[a:b], keys, values, cache, *own, window, float32(scale), out[a:b])
