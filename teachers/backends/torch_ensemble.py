"""A cohort in chunks under a memory limit, with the votes taken where the logits are."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from .base import NO_VOTE, Floats, Tokens, Votes

_ROWS_PER_VOTE = 16  # keeps the temporary scores in the processor's cache


class Chunk(Protocol):
    def logits(self, prefix: Tokens) -> Tensor: ...


class SharedStart(Protocol):
    def teacher_bytes(self, own_tokens: int) -> int: ...
    def batches(self, lengths: Sequence[int]) -> Iterator[list[int]]: ...
    def chunk(self, prompts: Sequence[Tokens], max_tokens: int) -> Chunk: ...


class _Resident:
    """Keeps a chunk's cache, and its latest logits so that a retry costs no forward pass."""

    def __init__(self, chunk: Chunk) -> None:
        self._chunk = chunk
        self._prefix: list[int] | None = None

    def logits(self, prefix: Tokens) -> Tensor:
        if list(prefix) != self._prefix:
            self._logits, self._prefix = self._chunk.logits(prefix), list(prefix)
        return self._logits


class _Recomputed:
    """Stands for a chunk whose cache does not fit, and fills it anew at every call."""

    def __init__(self, fill: Callable[[], Chunk]) -> None:
        self._fill = fill

    def logits(self, prefix: Tokens) -> Tensor:
        return self._fill().logits(prefix)


class TorchEnsemble:
    @torch.inference_mode()
    def __init__(
        self,
        start: SharedStart,
        own_tokens: Sequence[Tokens],
        max_tokens: int,
        vocabulary_size: int,
        memory_limit: int,
    ) -> None:
        self._shape = (len(own_tokens), vocabulary_size)
        self._chunks: list[tuple[list[int], Chunk]] = []
        # A quarter of the limit is kept for the one chunk that is being recomputed.
        chunk_limit = memory_limit // 4
        free = memory_limit - chunk_limit
        for batch in start.batches([len(tokens) for tokens in own_tokens]):
            longest = max(len(own_tokens[teacher]) for teacher in batch)
            each = start.teacher_bytes(longest + max_tokens) + 4 * vocabulary_size
            rows = max(1, chunk_limit // each)
            for first in range(0, len(batch), rows):
                teachers = batch[first : first + rows]
                fill = partial(start.chunk, [own_tokens[t] for t in teachers], max_tokens)
                free -= each * len(teachers)
                self._chunks.append(
                    (teachers, _Resident(fill()) if free >= 0 else _Recomputed(fill))
                )

    @property
    def fits_in_memory(self) -> bool:
        return all(isinstance(chunk, _Resident) for _, chunk in self._chunks)

    @torch.inference_mode()
    def log_probabilities(self, prefix: Tokens, scale: float) -> Floats:
        result = np.empty(self._shape, dtype=np.float32)
        for teachers, chunk in self._chunks:
            result[teachers] = (scale * chunk.logits(prefix).float()).log_softmax(-1).cpu().numpy()
        return result

    @torch.inference_mode()
    def votes(
        self, prefix: Tokens, scale: float, bias: Floats, secret: np.random.Generator | None = None
    ) -> Votes:
        choose = _top_token if secret is None else partial(_drawn_token, secret=secret)
        votes = np.empty(self._shape[0], dtype=np.int64)
        for teachers, chunk in self._chunks:
            logits = chunk.logits(prefix)
            offset = torch.tensor(bias, dtype=torch.float32, device=logits.device)
            tiles = logits.split(_ROWS_PER_VOTE)
            chosen = [choose(torch.add(offset, tile, alpha=scale)) for tile in tiles]
            votes[teachers] = torch.cat(chosen).cpu().numpy()
        return votes


def _top_token(scores: Tensor) -> Tensor:
    top, token = scores.max(dim=-1)
    return torch.where(top.isfinite(), token, NO_VOTE)


def _drawn_token(scores: Tensor, secret: np.random.Generator) -> Tensor:
    # One uniform number a teacher gives the same distribution as a whole Gumbel vector each.
    cumulative = scores.softmax(dim=-1).cumsum(dim=-1, dtype=torch.float64)
    total = cumulative[:, -1:]
    point = torch.from_numpy(secret.random((len(scores), 1))).to(total.device) * total
    token = torch.searchsorted(cumulative, point, right=True)
    return torch.where(total.isfinite(), token, NO_VOTE)[:, 0]
