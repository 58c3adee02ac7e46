"""The sums that one of vLLM's workers holds, on the device where its logits are."""

import time
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import torch
from torch import Tensor

from ..local.votes import unclipped_scores
from ..reductions import ClippedSum
from .sums import Grid, Part, Seat, Sum, part_of

ROWS_PER_TILE = 32  # vLLM's memory profile does not know of these temporaries
# A client that dies leaves its sums behind.
_MOST_SUMS, _IDLE_SECONDS = 256, 3600


@dataclass(repr=False)
class _OpenSum:
    reduction: ClippedSum
    baseline: Tensor
    steps: Tensor
    used: float
    seats: set[int] = field(default_factory=set)

    def add(self, logits: Tensor) -> None:
        asked, grid = self.reduction, Grid.of(self.reduction.clip)
        scores = unclipped_scores(logits, asked.scale, self.baseline, asked.weight)
        steps = scores.div_(grid.step).round_()
        self.steps += steps.clamp_(-grid.most, grid.most).sum(dim=0, dtype=torch.int64)


class OpenSums:
    def __init__(
        self,
        size: int,
        device: torch.device,
        most_sums: int = _MOST_SUMS,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._size, self._device = size, device
        self._most_sums, self._clock = most_sums, clock
        self._sums: OrderedDict[str, _OpenSum] = OrderedDict()  # the longest idle comes first

    def open(self, asked: Sum) -> None:
        """Opening a sum again changes nothing, so that a request may be repeated."""
        if len(asked.reduction.baseline) != self._size:
            raise ValueError("the baseline is not as long as the vocabulary")
        if asked.key not in self._sums:
            baseline = torch.tensor(asked.reduction.baseline, device=self._device).float()
            steps = torch.zeros_like(baseline, dtype=torch.int64)
            self._sums[asked.key] = _OpenSum(asked.reduction, baseline, steps, self._clock())
        self.forget_abandoned()

    def add(self, logits: Tensor, seats: Mapping[int, Seat]) -> None:
        """Add each row of `logits` to the sum of its seat in `seats`. Unknown keys are ignored."""
        rows_by_key = defaultdict(list)
        for row, seat in seats.items():
            held = self._sums.get(seat.key)
            if held is not None and seat.number not in held.seats:
                held.seats.add(seat.number)
                rows_by_key[seat.key].append(row)
        for key, rows in rows_by_key.items():
            for index in torch.tensor(rows, device=logits.device).split(ROWS_PER_TILE):
                self._sums[key].add(logits[index, : self._size])
            self._sums[key].used = self._clock()
            self._sums.move_to_end(key)

    def take(self, key: str) -> Part | None:
        held = self._sums.pop(key, None)
        return None if held is None else part_of(held.steps.cpu().numpy(), held.seats)

    def drop(self, key: str) -> None:
        self._sums.pop(key, None)

    def forget_abandoned(self) -> None:
        stale = self._clock() - _IDLE_SECONDS
        while self._sums and (
            len(self._sums) > self._most_sums or next(iter(self._sums.values())).used < stale
        ):
            self._sums.popitem(last=False)
