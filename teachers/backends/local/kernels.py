"""The CPU's work between matrix products, compiled by Numba.

torch's own kernels cut a tensor into vectors and threads by its total size, and round the leftover
elements differently. Here a row is one turn of a parallel loop and sees nothing of the others, so
its bits are the same in any batch. The arguments are contiguous NumPy arrays.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import numba
import numpy as np
import torch
from numba import prange
from numpy import float32, int32
from numpy.typing import NDArray

Array = NDArray[Any]
F = TypeVar("F", bound=Callable[..., Any])

_MIXING_ROUNDS = 6
_ZERO_POINT = 128.5  # a byte's offset, and a half so that truncation rounds


def compiled(parallel: bool) -> Callable[[F], F]:
    # Sums may be reordered, once and for all at compile time. NaN and infinity keep their meaning.
    flags = {"reassoc", "contract", "nsz"}
    decorator: Callable[[F], F] = numba.njit(
        parallel=parallel, fastmath=flags, error_model="numpy", cache=True
    )
    return decorator


def match_torch_threads() -> None:
    """Give Numba as many threads as torch has.

    By default Numba takes every core, and starting its threads resets torch's count.
    """
    threads = torch.get_num_threads()
    numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))
    if torch.get_num_threads() != threads:
        torch.set_num_threads(threads)


@compiled(parallel=False)
def exp(x: Any) -> Any:
    """exp(x) to within 1e-6. Unlike the C library's, it compiles to vector instructions."""
    x = float32(-87) if x < -87 else float32(87) if x > 87 else x
    power = np.floor(x * float32(1.44269504) + float32(0.5))
    rest = x - power * float32(0.69314718)
    series = float32(1 / 120) + rest * float32(1 / 720)
    series = float32(1 / 6) + rest * (float32(1 / 24) + rest * series)
    series = float32(1) + rest * (float32(1) + rest * (float32(0.5) + rest * series))
    return series * int32((int32(power) + int32(127)) << int32(23)).view(float32)


@compiled(parallel=False)
def _in_order(bits: Any) -> Any:
    """Maps a float's bits to an integer that orders as the float does, and back."""
    return int32(bits ^ ((bits >> int32(31)) & int32(0x7FFFFFFF)))


@compiled(parallel=False)
def largest(values: Array) -> Any:
    """The maximum, or NaN if there is one. It compares integers, since that vectorises."""
    bits, top = values.view(int32), int32(-(2**31))
    for i in range(len(values)):
        top = max(top, int32(0x7FFFFFFF) if np.isnan(values[i]) else _in_order(bits[i]))
    return int32(_in_order(top)).view(float32)


@compiled(parallel=True)
def add_and_normalise(states: Array, update: Array, epsilon: float, out: Array) -> None:
    """Adds `update` to `states`, and writes their RMS norm, without its weights, to `out`."""
    width = states.shape[1]
    for row in prange(len(states)):
        squares = float32(0)
        for i in range(width):
            value = states[row, i] + update[row, i]
            states[row, i] = value
            squares += value * value
        factor = float32(1 / np.sqrt(squares / width + epsilon))
        for i in range(width):
            out[row, i] = states[row, i] * factor


@compiled(parallel=True)
def apply_rope(heads: Array, count: int, cos: Array, sin: Array) -> None:
    """Rotates the first `count` of each row's heads, in place."""
    half = heads.shape[2] // 2
    for row in prange(len(heads)):
        for head in range(count):
            first, second = heads[row, head, :half], heads[row, head, half:]
            for i in range(half):
                x, y = first[i], second[i]
                first[i] = x * cos[row, i] - y * sin[row, i]
                second[i] = y * cos[row, i] + x * sin[row, i]


@compiled(parallel=True)
def swiglu(gate_and_up: Array, out: Array) -> None:
    """silu(gate) · up, from [rows, 2, width]."""
    for row in prange(len(out)):
        for i in range(out.shape[1]):
            gate = gate_and_up[row, 0, i]
            out[row, i] = gate * gate_and_up[row, 1, i] / (float32(1) + exp(-gate))


@compiled(parallel=True)
def attend_own(
    heads: Array,
    cache: Array,
    cells: Array,
    lengths: Array,
    window: int,
    scale: float,
    out: Array,
    log_weights: Array,
) -> None:
    """Stores each row's key and value, and attends over its own cells in the order of its text.

    `out` holds the attention over the shared start, with `log_weights` the logs of its softmax's
    denominators, and is overwritten with the attention over both. attention.py has the shapes.
    """
    query_heads, key_heads, size = out.shape[1], cache.shape[2], cache.shape[3]
    group = query_heads // key_heads
    for row in prange(len(heads)):
        cell = cells[row, lengths[row] - 1]
        for head in range(key_heads):
            for i in range(size):
                cache[cell, 0, head, i] = heads[row, query_heads + head, i]
                cache[cell, 1, head, i] = heads[row, query_heads + key_heads + head, i]
    for row in prange(len(heads)):
        visible = cells[row, max(0, lengths[row] - window) : lengths[row]]
        _attend_row(heads[row], cache, visible, group, float32(scale), out[row], log_weights[row])


@compiled(parallel=False)
def _attend_row(
    query: Array,
    cache: Array,
    visible: Array,
    group: int,
    scale: Any,
    out: Array,
    log_weights: Array,
) -> None:
    key_heads, size = cache.shape[2], cache.shape[3]
    scores = np.empty((len(out), len(visible)), float32)
    for place in range(len(visible)):
        cell = np.uint64(visible[place])
        for key_head in range(key_heads):
            for member in range(group):
                head, dot = np.uint64(key_head * group + member), float32(0)
                for i in range(size):
                    dot += query[head, i] * cache[cell, 0, key_head, i]
                scores[head, place] = dot * scale
    for query_head in range(len(out)):
        top = log_weights[query_head]
        for place in range(len(visible)):
            top = max(top, scores[query_head, place])
        shared = exp(log_weights[query_head] - top)
        total = shared
        for place in range(len(visible)):
            scores[query_head, place] = exp(scores[query_head, place] - top)
            total += scores[query_head, place]
        for place in range(len(visible)):
            scores[query_head, place] /= total
        for i in range(size):
            out[query_head, i] *= shared / total
    for place in range(len(visible)):
        cell = np.uint64(visible[place])
        for key_head in range(key_heads):
            for member in range(group):
                head = np.uint64(key_head * group + member)
                weight = scores[head, place]
                for i in range(size):
                    out[head, i] += weight * cache[cell, 1, key_head, i]


@compiled(parallel=False)
def _butterfly(source: Array, target: Array) -> None:
    half = len(source) // 2
    first, second = source[:half], source[half:]
    for i in range(half):
        target[2 * i], target[2 * i + 1] = first[i] + second[i], first[i] - second[i]


@compiled(parallel=False)
def _quantize_row(row: Array, factors: Array, limit: Any, out: Array) -> Any:
    mixed, spare = np.empty(len(row), float32), np.empty(len(row), float32)
    for i in range(len(row)):
        mixed[i] = row[i] * factors[i]
    for _ in range(_MIXING_ROUNDS // 2):
        _butterfly(mixed, spare)
        _butterfly(spare, mixed)
    # Magnitudes order as their bits do, with NaN on top, and a maximum of integers vectorises.
    bits, top = mixed.view(int32), int32(0)
    for i in range(len(row)):
        top = max(top, int32(bits[i] & int32(0x7FFFFFFF)))
    largest = int32(top).view(float32)
    factor = limit / largest if 1e-30 < largest < np.inf else float32(0)
    for i in range(len(row)):
        value = mixed[i] * factor if factor else float32(0)
        out[i] = int32(value + float32(_ZERO_POINT))
    return largest / limit * float32(2 ** (-_MIXING_ROUNDS / 2))


@compiled(parallel=True)
def quantize(rows: Array, factors: Array, limit: int, out: Array, scales: Array) -> None:
    """Writes each row times `factors` as bytes within 128 ± `limit`, with one scale for the row.

    A Hadamard-style rotation comes first, and spreads an outlier over 64 columns. It changes no
    product between two rows that both went through it. The width must be even.
    """
    for row in prange(len(rows)):
        scales[row] = _quantize_row(rows[row], factors, float32(limit), out[row])
