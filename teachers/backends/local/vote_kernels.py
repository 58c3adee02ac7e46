"""The reductions on a CPU, compiled by Numba. As in kernels.py, a row is computed by itself."""

from typing import Any

import numpy as np
from numba import prange
from numpy import float32, float64, int32

from ..reductions import NO_VOTE
from .kernels import Array, compiled, exp, largest

_BLOCK = 1024  # tokens whose totals stay in the processor's cache while every row is added


@compiled(parallel=False)
def _score(logits: Array, scale: Any, bias: Array, floor: Any, out: Array) -> Array:
    for i in range(len(logits)):
        score = logits[i] * scale + bias[i]
        out[i] = float32(-np.inf) if logits[i] < floor else score
    return out[: len(logits)]


@compiled(parallel=False)
def _top_token(logits: Array, scale: Any, bias: Array, max_gap: Any) -> int:
    scores, floor = np.empty(_BLOCK, float32), float32(-np.inf)
    for first in range(0, len(logits) if max_gap < np.inf else 0, _BLOCK):
        some, biases = logits[first : first + _BLOCK], bias[first : first + _BLOCK]
        for i in range(len(some)):
            logit = some[i]
            scores[i] = float32(-np.inf) if biases[i] == -np.inf else logit
        best = largest(scores[: len(some)])
        floor = max(floor, best - max_gap)
    top, token = float32(-np.inf), NO_VOTE
    for first in range(0, len(logits), _BLOCK):
        some, biases = logits[first : first + _BLOCK], bias[first : first + _BLOCK]
        block = _score(some, scale, biases, floor, scores)
        best = largest(block)
        if not best < np.inf:
            return NO_VOTE
        if best > top:
            top = best
            place = int32(_BLOCK)
            for i in range(len(block)):
                place = min(place, int32(i if block[i] == top else _BLOCK))
            token = first + int(place)
    return token


@compiled(parallel=True)
def top_tokens(logits: Array, scale: float, bias: Array, max_gap: float, out: Array) -> None:
    for row in prange(len(logits)):
        out[row] = _top_token(logits[row], float32(scale), bias, float32(max_gap))


@compiled(parallel=False)
def _log_sum(logits: Array, scale: Any, out: Array) -> None:
    top, total = largest(logits), float32(0)
    for i in range(len(logits)):
        total += exp((logits[i] - top) * scale)
    out[0], out[1] = top if np.isfinite(top) else np.nan, np.log(total)


@compiled(parallel=True)
def log_sums(logits: Array, scale: float, out: Array) -> None:
    """Writes each row's top logit and the log of Σ exp(scale · (logit − top)), for `scale` ≥ 0."""
    for row in prange(len(logits)):
        _log_sum(logits[row], float32(scale), out[row])


@compiled(parallel=False)
def _add_row(
    logits: Array, sums: Array, scale: Any, baseline: Array, weight: Any, clip: float, total: Array
) -> None:
    top, log_sum = sums[0], sums[1]
    for i in range(len(logits)):
        score = ((logits[i] - top) * scale - log_sum - baseline[i]) * weight
        wide = float64(float32(0) if np.isnan(score) else score)
        wide = wide if wide < clip else float64(clip)
        total[i] += wide if wide > -clip else -clip


@compiled(parallel=True)
def add_clipped(
    logits: Array,
    sums: Array,
    scale: float,
    baseline: Array,
    weight: float,
    clip: float,
    total: Array,
) -> None:
    """Adds each row's clipped scores to `total`, in the rows' order. `sums` is from `log_sums`."""
    for block in prange(-(-len(total) // _BLOCK)):
        first, end = block * _BLOCK, (block + 1) * _BLOCK
        bases, totals = baseline[first:end], total[first:end]
        for row in range(len(logits)):
            some = logits[row, first:end]
            _add_row(some, sums[row], float32(scale), bases, float32(weight), clip, totals)
