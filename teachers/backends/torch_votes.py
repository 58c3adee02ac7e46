"""Votes, taken where the logits are. A teacher whose scores are broken casts none."""

from collections.abc import Iterable

import torch
from torch import Tensor

from .base import NO_VOTE

_BLOCK = 128


def top_tokens(logit_tiles: Iterable[Tensor], scales: Tensor, biases: Tensor) -> Tensor:
    """argmax(scale · logits + bias) as [queries, teachers], with no whole row ever stored.

    A tile is [queries × teachers, tokens], `scales` [queries] and `biases` [queries, vocabulary].
    """
    tops, tokens, first = [], [], 0
    for tile in logit_tiles:
        width = tile.shape[1]
        bias = biases[:, None, first : first + width]
        scores = torch.addcmul(bias, tile.unflatten(0, (len(biases), -1)), scales[:, None, None])
        # A maximum is several times quicker without its index, so one block is searched for it.
        blocks = scores.flatten(0, 1).unflatten(1, (-1, _BLOCK if width % _BLOCK == 0 else width))
        top, block = blocks.amax(dim=2).max(dim=1)
        within = blocks[torch.arange(len(blocks), device=block.device), block].argmax(dim=1)
        tops.append(top)
        tokens.append(first + block * blocks.shape[2] + within)
        first += width
    top, tile = torch.stack(tops).max(dim=0)
    token = torch.stack(tokens).gather(0, tile[None])[0]
    return torch.where(top.isfinite(), token, NO_VOTE).view(len(biases), -1)


def drawn_tokens(scores: Tensor, uniforms: Tensor) -> Tensor:
    """One uniform number a teacher gives the same distribution as a whole Gumbel vector each."""
    cumulative = scores.softmax(dim=-1).cumsum(dim=-1, dtype=torch.float64)
    total = cumulative[:, -1:]
    token = torch.searchsorted(cumulative, uniforms[:, None] * total, right=True)
    return torch.where(total.isfinite(), token, NO_VOTE)[:, 0]
