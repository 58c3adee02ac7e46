"""The reductions in torch. A teacher whose scores are broken casts no vote.

Multiplications and additions are separate calls. In one call, torch fuses them for only some of a
tensor's elements, so a teacher's rounding would depend on its place in the batch.
"""

import zlib
from collections.abc import Iterable

import torch
from torch import Tensor

from ..reductions import NO_VOTE, ClippedSum, max_logit_gap

_BLOCK = 128


def top_tokens(logit_tiles: Iterable[Tensor], scales: Tensor, biases: Tensor) -> Tensor:
    """argmax(scale · logits + bias) as [queries, teachers], with no whole row ever stored.

    A tile is [queries × teachers, tokens], `scales` [queries] and `biases` [queries, vocabulary].
    """
    tops, tokens, first = [], [], 0
    for tile in logit_tiles:
        width = tile.shape[1]
        bias = biases[:, None, first : first + width]
        scores = (tile.unflatten(0, (len(biases), -1)) * scales[:, None, None]).add_(bias)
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


def top_tokens_with_min_p(
    logit_tiles: Iterable[Tensor], scales: Tensor, biases: Tensor, max_gaps: Tensor
) -> Tensor:
    """`top_tokens` among those within `max_gaps`, [queries], of the top logit.

    The top is known only after the last tile. So each block of tokens that is close enough to the
    top so far is kept, which few are, and the vote is taken among those. Overwrites the tiles.
    """
    biases = _in_blocks(biases)
    barred = torch.where(biases.isneginf(), biases, 0)
    floors, kept, first = biases.new_tensor(-torch.inf), [], 0
    for tile in logit_tiles:
        logits = _in_blocks(tile.float()).unflatten(0, (len(biases), -1))
        tops = logits.add_(barred[:, None, first : first + logits.shape[2]]).amax(dim=3)
        floors = torch.maximum(floors, tops.amax(dim=2) - max_gaps[:, None])
        query, teacher, block = (tops >= floors[..., None]).nonzero(as_tuple=True)
        kept.append((query, teacher, first + block, logits[query, teacher, block]))
        first += logits.shape[2]
    query, teacher, block, logits = map(torch.cat, zip(*kept, strict=True))
    logits.masked_fill_(logits < floors[query, teacher, None], -torch.inf)
    best, within_block = logits.mul_(scales[query, None]).add_(biases[query, block]).max(dim=1)
    scores = biases.new_full((*floors.shape, first), -torch.inf)
    tokens = torch.zeros_like(scores, dtype=torch.int64)
    scores[query, teacher, block] = best
    tokens[query, teacher, block] = block * _BLOCK + within_block
    top, block = scores.max(dim=2, keepdim=True)
    is_sound = top[..., 0].isfinite() & (floors < torch.inf)
    return torch.where(is_sound, tokens.gather(2, block)[..., 0], NO_VOTE)


def _in_blocks(rows: Tensor) -> Tensor:
    if short := -rows.shape[1] % _BLOCK:
        rows = torch.nn.functional.pad(rows, (0, short), value=-torch.inf)
    return torch.unflatten(rows, 1, (-1, _BLOCK))


def scores_of(logits: Tensor, scale: float, bias: Tensor, min_p: float) -> Tensor:
    """A vote's scores, from whole rows of logits."""
    scores = (logits.float() * scale).add_(bias)
    if min_p:
        top = logits.masked_fill(bias.isneginf(), -torch.inf).amax(dim=-1, keepdim=True)
        scores.masked_fill_(logits < top.float() - max_logit_gap(min_p), -torch.inf)
    return scores


def drawn_tokens(scores: Tensor, uniforms: Tensor) -> Tensor:
    """Draw a token from each row's softmax by inverse CDF, with one of `uniforms` for each row."""
    cumulative = _with_float64(scores.softmax(dim=-1)).cumsum(dim=-1, dtype=torch.float64)
    total = cumulative[:, -1:]
    token = torch.searchsorted(cumulative, uniforms.to(total.device)[:, None] * total, right=True)
    return torch.where(total.isfinite(), token, NO_VOTE)[:, 0]


def unclipped_scores(logits: Tensor, scale: float, baseline: Tensor, weight: float) -> Tensor:
    """A sum's scores, from whole rows of logits."""
    return (scale * logits.float()).log_softmax(dim=-1).sub_(baseline).mul_(weight).nan_to_num_(0)


def digests(logits: Tensor) -> list[int]:
    """For each row, a checksum of its bits and of the scores that a vote and a sum make of it."""
    offsets = torch.linspace(-1, 1, logits.shape[1], device=logits.device)
    for_vote = scores_of(logits, 0.7, offsets, min_p=0)
    for_sum = unclipped_scores(logits, 0.7, offsets, weight=0.3)
    rows = torch.cat([logits.float(), for_vote, for_sum], dim=1).cpu().numpy()
    return [zlib.crc32(row.tobytes()) for row in rows]


def clipped_sum(logits: Tensor, reduction: ClippedSum, baseline: Tensor) -> Tensor:
    """Sum the rows' clipped scores, in float64 so that rounding barely adds to the sensitivity."""
    scores = unclipped_scores(logits, reduction.scale, baseline, reduction.weight)
    scores = _with_float64(scores).double()
    return scores.clamp_(-reduction.clip, reduction.clip).sum(dim=0)


def _with_float64(values: Tensor) -> Tensor:
    """Move `values` to the CPU if their device lacks float64, as Apple's GPUs do."""
    return values.cpu() if values.is_mps else values
