"""Splits a cohort into chunks whose caches fit under a memory limit."""

import math
import warnings
from collections.abc import Iterator, Sequence
from typing import Any, Protocol

from torch import Tensor

from ...prompts.tokens import Tokens
from .prefix_tree import Prefix, count_nodes

_LEAST_GROWTH = 4
_TYPICAL_TOKENS = 16


class SharedStart(Protocol):
    def teacher_bytes(self, own_tokens: int) -> int: ...
    def batches(self, lengths: Sequence[int]) -> Iterator[list[int]]: ...
    def chunk(self, prompts: Sequence[Tokens]) -> Any: ...


class ModelPath(Protocol):
    """A way to run a model."""

    pass_tokens: int  # the rows that go through it at once

    @property
    def shares_records(self) -> bool:
        """Whether one cache can serve several records at once."""

    def logits(self, states: Tensor) -> Iterator[Tensor]:
        """From states, [rows, width], to logits, a slice of the vocabulary at a time."""

    def start(self, tokens: Tokens) -> SharedStart: ...

    def states(self, chunks: Sequence[Any], prefixes: Sequence[Prefix], slots: int) -> Tensor:
        """[prefixes, the chunks' teachers, width]. A cache may grow to `slots` past its prompt."""


class TorchEnsemble:
    """A cohort's caches. They grow with the records, and any that do not fit are recomputed."""

    def __init__(
        self, path: ModelPath, start: SharedStart, own_tokens: Sequence[Tokens], memory_limit: int
    ) -> None:
        self.size = len(own_tokens)
        self._path, self.start, self._own_tokens = path, start, own_tokens
        self._has_warned = False
        self.divide(memory_limit)

    def divide(self, memory_limit: int) -> None:
        """Empties the caches, and cuts the teachers into chunks for `memory_limit`."""
        self._memory_limit = memory_limit
        self._resident: list[Any] = []
        self._slots = 0  # in each cache, for the tokens of records under way
        self._batches: list[list[int]] = []
        for batch in self.start.batches([len(tokens) for tokens in self._own_tokens]):
            # Keep chunks small, so that recomputing one leaves room for the others to stay cached.
            parts = math.ceil(16 * self._bytes(batch, _LEAST_GROWTH) / memory_limit)
            rows = math.ceil(len(batch) / max(1, parts))
            self._batches += [batch[first : first + rows] for first in range(0, len(batch), rows)]

    def prefill(self) -> None:
        self._resident = list(map(self._fill, self._batches[: self._fitting(_LEAST_GROWTH)]))

    def _bytes(self, batch: Sequence[int], slots: int) -> int:
        return sum(self.start.teacher_bytes(len(self._own_tokens[at]) + slots) for at in batch)

    def _fill(self, batch: Sequence[int]) -> Any:
        return self.start.chunk([self._own_tokens[teacher] for teacher in batch])

    def _fitting(self, slots: int) -> int:
        """How many chunks can stay in memory, with room to fill any one of the others."""
        sizes = [self._bytes(batch, slots) for batch in self._batches]
        resident, largest_other = sum(sizes), 0
        while sizes and resident + largest_other > self._memory_limit:
            size = sizes.pop()
            resident, largest_other = resident - size, max(largest_other, size)
        return len(sizes)

    def states(self, prefixes: Sequence[Prefix]) -> Iterator[tuple[list[int], Tensor]]:
        """Some teachers at a time, with their states as [prefixes, teachers, width]."""
        self._make_room(prefixes)
        teachers: list[int] = []
        chunks = []
        for index, batch in enumerate(self._batches):
            is_resident = index < len(self._resident)
            chunks.append(self._resident[index] if is_resident else self._fill(batch))
            teachers += batch
            is_full = len(teachers) * len(prefixes) >= self._path.pass_tokens // 2
            if is_full or index + 1 >= len(self._resident):
                yield teachers, self._path.states(chunks, prefixes, self._slots)
                teachers, chunks = [], []

    def sole_chunk(self, prefixes: Sequence[Prefix]) -> tuple[Any, Sequence[Prefix], int]:
        """For an ensemble of one prompt, what the fast path needs to run it beside others."""
        self._make_room(prefixes)
        return (self._resident or [self._fill([0])])[0], prefixes, self._slots

    def _make_room(self, prefixes: Sequence[Prefix]) -> None:
        needed, everyone = count_nodes(prefixes), len(self._batches)
        tight = -(-needed // _LEAST_GROWTH) * _LEAST_GROWTH
        if needed > self._slots:
            # Growing copies a cache, so it is done in large steps while memory allows.
            roomy = max(_TYPICAL_TOKENS * len(prefixes), 3 * needed // 2)
            self._slots = roomy if self._fitting(roomy) == everyone else tight
        elif len(self._resident) < self._fitting(tight):
            # The long record is over. A cache never shrinks, so all are filled anew.
            self._slots = tight
            self._resident.clear()
        fitting = self._fitting(self._slots)
        del self._resident[fitting:]
        self._resident += map(self._fill, self._batches[len(self._resident) : fitting])
        if fitting < everyone and not self._has_warned:
            self._has_warned = True
            warnings.warn(
                "some teachers' caches do not fit and are recomputed for every token, which is "
                "much slower; raise --memory-limit or lower --teachers",
                stacklevel=2,
            )
