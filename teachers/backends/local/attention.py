"""Attention over the prefix that all teachers share, and then over each teacher's own tokens.

A row is one token of one teacher, and a cell is one token's keys and values in a cache. Each row
lists the cells of its text in order. So its result does not depend on where those cells are, or on
what else is cached.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from . import kernels
from .row_wise import row_wise

# For each layer, keys and values as [cells, 2, key heads, head size].
Cache = dict[int, Tensor]

_NO_WINDOW = 2**31
_LEAST_WIDTH = 32
_CELLS_PER_TILE = 2**15


@dataclass(frozen=True, eq=False)
class Shared:
    """The keys and values of the `length` tokens that come before a row's own."""

    cache: Cache
    length: int


@dataclass(frozen=True)
class Segment:
    """Some rows of one cache."""

    shared: Shared
    cache: Cache
    size: int  # of the cache, in cells
    tokens: NDArray[np.int64]
    cells: NDArray[np.int64]  # [rows, places]; a row writes to its cell at `lengths` − 1
    lengths: NDArray[np.int64]


class Pass:
    """Segments that go through the model together."""

    def __init__(self, segments: Sequence[Segment], device: torch.device) -> None:
        self._segments, self._sizes = segments, [len(segment.tokens) for segment in segments]
        self._portable = None if uses_kernels(device) else [_Tiles(s, device) for s in segments]
        tokens = np.concatenate([segment.tokens for segment in segments])
        positions = np.concatenate([s.shared.length + s.lengths - 1 for s in segments])
        self.tokens, self.positions = (torch.from_numpy(a).to(device) for a in (tokens, positions))
        runs = groupby(segments, key=lambda segment: segment.shared)
        self._starts, self._start_sizes = zip(
            *((shared, sum(len(s.tokens) for s in run)) for shared, run in runs), strict=True
        )

    def attend(
        self, layer: int, heads: Tensor, key_heads: int, scale: float, window: int | None
    ) -> Tensor:
        """From [rows, query, key and value heads, head size] to [rows, query heads, head size]."""
        dtype = heads.dtype
        if self._portable is None:
            heads = heads.float()
        by_start = (tensor.split(self._start_sizes) for tensor in (heads, self.positions))
        attended = (
            self._attend_shared(shared, layer, rows, positions, key_heads, scale, window)
            for shared, rows, positions in zip(self._starts, *by_start, strict=True)
        )
        out, log_weights = map(torch.cat, zip(*attended, strict=True))
        parts = zip(
            *(tensor.split(self._sizes) for tensor in (heads, out, log_weights)), strict=True
        )
        for index, (segment, rows) in enumerate(zip(self._segments, parts, strict=True)):
            if layer not in segment.cache:
                segment.cache[layer] = heads.new_empty(segment.size, 2, key_heads, heads.shape[2])
            cache, limits = segment.cache[layer], (window or _NO_WINDOW, scale)
            if self._portable is None:
                row_heads, *results = (tensor.numpy() for tensor in rows)
                where = (cache.numpy(), segment.cells, segment.lengths)
                kernels.attend_own(row_heads, *where, *limits, *results)
            else:
                self._portable[index].attend_own(cache, *limits, *rows)
        return out.to(dtype)

    def _attend_shared(
        self,
        shared: Shared,
        layer: int,
        heads: Tensor,
        positions: Tensor,
        key_heads: int,
        scale: float,
        window: int | None,
    ) -> tuple[Tensor, Tensor]:
        """Attend over the shared start. Returns the output and the scores' log-sum-exp."""
        query_heads = heads.shape[1] - 2 * key_heads
        if not shared.length:
            out = heads.new_zeros(len(heads), query_heads, heads.shape[2], dtype=torch.float32)
            return out, out.new_full(out.shape[:2], -torch.inf)
        keys, values = shared.cache[layer].float().permute(1, 2, 0, 3)[:, None]
        attention = _flash_attention if self._portable is None else _plain_attention

        def kernel(rows: Tensor, positions: Tensor) -> tuple[Tensor, ...]:
            mask = None
            if window is not None:
                places = torch.arange(shared.length, device=rows.device)
                # Finite, since a softmax over nothing but −inf is NaN.
                mask = (places <= positions[:, None] - window) * (torch.finfo().min / 4)
            query = rows[:, :query_heads].float().transpose(0, 1)[None]
            results = attention(query, keys, values, mask, scale)
            return tuple(result[0].transpose(0, 1).contiguous() for result in results)

        shapes = (attention, keys.shape, window)
        out, log_weights = row_wise(kernel, shapes, heads, positions)
        return out, log_weights


def uses_kernels(device: torch.device) -> bool:
    return device.type == "cpu"


def _flash_attention(
    query: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None, scale: float
) -> tuple[Tensor, Tensor]:
    """The kernel behind scaled_dot_product_attention. Called directly, it gives the log-sum too."""
    both: tuple[Tensor, Tensor] = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu(
        query, keys, values, attn_mask=mask, scale=scale
    )
    return both


def _plain_attention(
    query: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None, scale: float
) -> tuple[Tensor, Tensor]:
    scores = (query.unflatten(1, (keys.shape[1], -1)) @ keys[:, :, None].mT).mul_(scale)
    if mask is not None:
        scores += mask
    out = scores.softmax(dim=-1) @ values[:, :, None]
    return out.flatten(1, 2), scores.logsumexp(dim=-1).flatten(1, 2)


class _Tiles:
    """`kernels.attend_own` in torch, for any device.

    A row is padded to a width that depends only on its length, and runs in a tile whose shape
    depends only on that width. So other rows cannot change its rounding.
    """

    def __init__(self, segment: Segment, device: torch.device) -> None:
        cells, lengths = segment.cells, segment.lengths
        self._new = torch.from_numpy(cells[np.arange(len(cells)), lengths - 1]).to(device)
        widths = np.maximum(_LEAST_WIDTH, 2 ** np.ceil(np.log2(lengths)).astype(np.int64))
        self._tiles: list[tuple[Any, ...]] = []
        for width in np.unique(widths):
            alike, height = np.flatnonzero(widths == width), max(1, _CELLS_PER_TILE // width)
            for first in range(0, len(alike), height):
                rows = np.resize(real := alike[first : first + height], height)
                back = lengths[rows, None] - 1 - np.arange(width)  # negative in the padding
                padded = cells[rows[:, None], np.where(back < 0, 0, np.arange(width))]
                on_device = (torch.from_numpy(array).to(device) for array in (rows, padded, back))
                self._tiles.append((len(real), *on_device))

    def attend_own(
        self,
        cache: Tensor,
        window: int,
        scale: float,
        heads: Tensor,
        out: Tensor,
        log_weights: Tensor,
    ) -> None:
        query_heads, key_heads = out.shape[1], cache.shape[2]
        cache[self._new] = heads[:, query_heads:].unflatten(1, (2, key_heads))
        for count, rows, cells, back in self._tiles:
            keys, values = cache[cells].float().permute(2, 0, 3, 1, 4)
            query = heads[rows, :query_heads].float().unflatten(1, (key_heads, -1))
            is_hidden = ((back < 0) | (back >= window))[:, None, None]
            scores = (query @ keys.mT).mul_(scale).masked_fill_(is_hidden, -torch.inf)
            shared = log_weights[rows].view(*scores.shape[:3], 1)
            weights = torch.cat([shared, scores], dim=-1).softmax(dim=-1)
            joined = weights[..., 1:] @ values + weights[..., :1] * out[rows].view_as(query)
            out[rows[:count]] = joined[:count].flatten(1, 2)
