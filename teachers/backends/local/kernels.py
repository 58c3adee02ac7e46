"""The CPU's work between matrix products, compiled by Numba.

torch's own kernels cut a tensor into vectors and threads by its total size, and round the leftover
elements differently. Here a row is one turn of a parallel loop and sees nothing of the others, so
its bits are the same in any batch. The arguments are contiguous NumPy arrays. A matrix product's
result comes with `scales`, by which its rows are yet to be multiplied.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import numba
import numpy as np
import torch
from numba import prange
from numpy import float32, int32
from numpy.typing import NDArray

from .vectors import LANES, hadamard, load, store

Array = NDArray[Any]
F = TypeVar("F", bound=Callable[..., Any])

_ZERO_POINT = 128.5  # a byte's offset, and a half so that truncation rounds


def compiled(parallel: bool, reorders: bool = True) -> Callable[[F], F]:
    # Sums may be reordered, once and for all at compile time. NaN and infinity keep their meaning.
    flags = {"reassoc", "contract", "nsz"} if reorders else False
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
    top = int32(-(2**31))
    for i in range(len(values)):
        bits = _in_order(float32(values[i]).view(int32))
        top = max(top, int32(0x7FFFFFFF) if np.isnan(values[i]) else bits)
    return int32(_in_order(top)).view(float32)


@compiled(parallel=True)
def add_and_normalise(
    states: Array, update: Array, scales: Array, epsilon: float, out: Array
) -> None:
    """Adds `update` to `states`, and writes their RMS norm, without its weights, to `out`."""
    width = states.shape[1]
    for row in prange(len(states)):
        squares, scale = float32(0), scales[row]
        for i in range(width):
            value = states[row, i] + update[row, i] * scale
            states[row, i] = value
            squares += value * value
        factor = float32(1 / np.sqrt(squares / width + epsilon))
        for i in range(width):
            out[row, i] = states[row, i] * factor


@compiled(parallel=True)
def apply_rope(heads: Array, scales: Array, cos: Array, sin: Array, count: int, out: Array) -> None:
    """Writes the heads to `out`, with the first `count` of each row's rotated."""
    half = np.uint64(heads.shape[2] // 2)
    for row in prange(len(heads)):
        scale = scales[row]
        for head in range(count):
            for i in range(half):
                x, y = heads[row, head, i] * scale, heads[row, head, half + i] * scale
                out[row, head, i] = x * cos[row, i] - y * sin[row, i]
                out[row, head, half + i] = y * cos[row, i] + x * sin[row, i]
        for head in range(count, heads.shape[1]):
            for j in range(heads.shape[2]):
                out[row, head, j] = heads[row, head, j] * scale


@compiled(parallel=True)
def swiglu(gate_and_up: Array, scales: Array, out: Array) -> None:
    """silu(gate) · up, from [rows, 2, width]."""
    for row in prange(len(out)):
        scale = scales[row]
        for i in range(out.shape[1]):
            gate, up = gate_and_up[row, 0, i] * scale, gate_and_up[row, 1, i] * scale
            out[row, i] = gate * up / (float32(1) + exp(-gate))


@compiled(parallel=False)
def _quantize_row(row: Array, factors: Array, limit: Any, out: Array) -> Any:
    mixed = np.empty(len(out), float32)
    for i in range(len(row)):
        mixed[i] = row[i] * factors[i]
    mixed[len(row) :] = 0
    for i in range(0, len(out), LANES):
        store(mixed, i, hadamard(load(mixed, i)))
    # Magnitudes order as their bits do, with NaN on top, and a maximum of integers vectorises.
    top = int32(0)
    for i in range(len(out)):
        top = max(top, int32(float32(mixed[i]).view(int32) & int32(0x7FFFFFFF)))
    magnitude = int32(top).view(float32)
    factor = limit / magnitude if 1e-30 < magnitude < np.inf else float32(0)
    for i in range(len(out)):
        value = mixed[i] * factor if factor else float32(0)
        out[i] = int32(value + float32(_ZERO_POINT))
    return magnitude / limit * float32(LANES**-0.5)


@compiled(parallel=True)
def quantize(rows: Array, factors: Array, limit: int, out: Array, scales: Array) -> None:
    """Writes each row times `factors` as bytes within 128 ± `limit`, with one scale for the row.

    A Hadamard rotation comes first, and spreads an outlier over 64 columns. It changes no
    product between two rows that both went through it. `out` is padded to whole vectors.
    """
    for row in prange(len(rows)):
        scales[row] = _quantize_row(rows[row], factors, float32(limit), out[row])
