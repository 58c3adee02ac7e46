"""Splits a cohort into chunks, whose caches are kept or recomputed one by one."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, Protocol

from torch import Tensor

from ...prompts.tokens import Tokens
from .kept import KeptPrompts
from .prefix_tree import Prefix, count_nodes

_LEAST_GROWTH = 4
_TYPICAL_TOKENS = 16
_MOST_RESERVED = 96  # slots that a cache takes before its record needs them

Work = tuple[Any, Sequence[Prefix], int]  # a chunk, its prefixes, and the slots that it may take


class SharedStart(Protocol):
    nbytes: int

    def teacher_bytes(self, own_tokens: int) -> int: ...
    def batches(self, lengths: Sequence[int]) -> Iterator[list[int]]: ...
    def chunk(self, prompts: Sequence[Tokens], slots: int, kept: KeptPrompts | None) -> Any: ...


class ModelPath(Protocol):
    """A way to run a model."""

    pass_tokens: int  # the rows that go through it at once

    @property
    def shares_records(self) -> bool:
        """Whether one cache can serve several records at once."""

    def logits(self, states: Tensor) -> Iterator[Tensor]:
        """From states, [rows, width], to logits, a slice of the vocabulary at a time."""

    def start(self, tokens: Tokens) -> SharedStart: ...

    def advance(self, work: Sequence[Work]) -> object:
        """Run the chunks in shared passes, if this path can, so that `states` has less to do."""

    def states(self, chunk: Any, prefixes: Sequence[Prefix], slots: int) -> Tensor:
        """[prefixes, the chunk's teachers, width]. Its cache may grow to `slots` past a prompt."""


class TorchEnsemble:
    """A cohort's caches. They grow with the records, and memory.py says how many are kept."""

    def __init__(
        self,
        path: ModelPath,
        start: SharedStart,
        own_tokens: Sequence[Tokens],
        max_tokens: int,
        memory_limit: int,
    ) -> None:
        self.size = len(own_tokens)
        self._path, self.start, self._own_tokens = path, start, own_tokens
        self._reserved = min(max_tokens + 1, _MOST_RESERVED)
        self.divide(memory_limit)

    def divide(self, memory_limit: int) -> None:
        """Empties the caches, and cuts the teachers into chunks for `memory_limit`."""
        self._resident: list[Any] = []
        self._slots = 0  # in each cache, for the tokens of records under way
        self._batches: list[list[int]] = []
        lengths = [len(tokens) for tokens in self._own_tokens]
        for batch in self.start.batches(lengths):
            # Keep chunks small, so that recomputing one leaves room for the others to stay cached.
            size = sum(self.start.teacher_bytes(lengths[at] + _LEAST_GROWTH) for at in batch)
            rows = math.ceil(len(batch) / max(1, math.ceil(16 * size / memory_limit)))
            self._batches += [batch[first : first + rows] for first in range(0, len(batch), rows)]
        self._mean_lengths = [
            math.ceil(sum(lengths[at] for at in batch) / len(batch)) for batch in self._batches
        ]

    def slot_choices(self, prefixes: Sequence[Prefix]) -> tuple[int, int, int, int]:
        """Numbers of slots that can hold `prefixes`, from the quickest to the smallest.

        Growing copies a cache, so large steps are quicker. Shrinking computes it anew.
        """
        needed = count_nodes(prefixes)
        tight = -(-needed // _LEAST_GROWTH) * _LEAST_GROWTH
        if needed <= self._slots:
            return self._slots, self._slots, self._slots, min(tight, self._slots)
        roomy = max(_TYPICAL_TOKENS * len(prefixes), 3 * needed // 2)
        return self._reserved if needed <= self._reserved else roomy, roomy, tight, tight

    def chunk_bytes(self, slots: int) -> list[int]:
        pairs = zip(self._batches, self._mean_lengths, strict=True)
        return [len(batch) * self.start.teacher_bytes(length + slots) for batch, length in pairs]

    @property
    def nbytes(self) -> int:
        return sum(self.chunk_bytes(self._slots)[: len(self._resident)])

    def resize(self, slots: int, chunks: int) -> None:
        """Let go of all but the first `chunks`, which will have `slots` each."""
        del self._resident[chunks if slots >= self._slots else 0 :]
        self._slots = slots

    def shrink_to(self, most_bytes: int) -> None:
        while self._resident and self.nbytes > most_bytes:
            self._resident.pop()

    def fill(self, chunks: int, prefixes: Sequence[Prefix], kept: KeptPrompts | None) -> list[Work]:
        """Make the first `chunks` resident, and return their work for `prefixes`."""
        for batch in self._batches[len(self._resident) : chunks]:
            self._resident.append(self._chunk(batch, kept))
        return [(chunk, prefixes, self._slots) for chunk in self._resident]

    def _chunk(self, batch: Sequence[int], kept: KeptPrompts | None = None) -> Any:
        return self.start.chunk([self._own_tokens[at] for at in batch], self._slots, kept)

    def states(self, prefixes: Sequence[Prefix]) -> Iterator[tuple[list[int], Tensor]]:
        """Each chunk's teachers, with their states as [prefixes, teachers, width]."""
        for index, batch in enumerate(self._batches):
            chunk = self._resident[index] if index < len(self._resident) else self._chunk(batch)
            states = self._path.states(chunk, prefixes, self._slots)
            del chunk  # there may be room for only one that is not resident
            yield batch, states
