"""The protocol for clipped sums on vLLM's workers, and the check of their results.

A sum is opened on a data-parallel rank under a fresh secret key. Each teacher's request names the
key and that teacher's seat, which is its index in the cohort. A seat is added only once, however
often vLLM computes it. Reading a sum frees it, and lists the seats that it holds. If a seat that
was answered is missing, the sum is discarded and taken again under a new key.

Scores are integer steps on a grid. So nothing is rounded after a teacher's clip, and the order in
which vLLM runs the teachers changes no bit.
"""

import math
import secrets
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self, TypedDict

import numpy as np
from numpy.typing import NDArray

from ..reductions import ClippedSum
from .wire import decoded, encoded

TRIES = 3  # how often a sum is tried if a worker loses it
SUM, SEAT, LENGTH = (f"hotpate_{name}" for name in ("sum", "seat", "length"))
_GRID_BITS = 24  # float32 holds a teacher's steps exactly, and float64 those of 2²⁹ teachers

Total = NDArray[np.float64]


class Grid(NamedTuple):
    step: float  # a power of two
    most: int  # steps that one teacher may add or take

    @classmethod
    def of(cls, clip: float) -> Self:
        step = math.ldexp(1, math.frexp(clip)[1] - _GRID_BITS)
        return cls(step, math.floor(clip / step))


class Seat(NamedTuple):
    """What a teacher's request tells the processor."""

    key: str
    number: int
    length: int  # of prompt and prefix; vLLM also samples after each chunk of a long prompt

    def arguments(self) -> dict[str, Any]:
        return {SUM: self.key, SEAT: self.number, LENGTH: self.length}

    @classmethod
    def parsed(cls, arguments: Mapping[str, Any]) -> Self:
        return cls(str(arguments[SUM]), int(arguments[SEAT]), int(arguments[LENGTH]))


class Part(TypedDict):
    """One rank's sum, as it is read out. It is private."""

    steps: str
    seats: list[int]


def part_of(steps: NDArray[np.int64], seats: Iterable[int]) -> Part:
    return Part(steps=encoded(steps, "<i8"), seats=sorted(seats))


@dataclass(frozen=True, eq=False, repr=False)
class Sum:
    """One attempt at a `ClippedSum`, under a fresh key."""

    key: str
    reduction: ClippedSum

    @classmethod
    def of(cls, reduction: ClippedSum) -> Self:
        return cls(secrets.token_hex(16), reduction)

    def opening(self) -> dict[str, Any]:
        asked = self.reduction
        numbers = {name: float(getattr(asked, name)) for name in ("scale", "weight", "clip")}
        return {"key": self.key, "baseline": encoded(asked.baseline, "<f4"), **numbers}

    @classmethod
    def parsed(cls, opening: Mapping[str, Any]) -> Self:
        scale, weight, clip = (float(opening[name]) for name in ("scale", "weight", "clip"))
        # Outside these bounds a number or the grid would not fit in float32.
        if not (abs(scale) < 1e30 and abs(weight) < 1e30 and 1e-30 < clip < 1e30):
            raise ValueError("a sum's scale, weight or clip is out of range")
        baseline = decoded(opening["baseline"], "<f4")
        return cls(str(opening["key"]), ClippedSum(scale, baseline, weight, clip))

    def total(self, parts: Sequence[Part | None], answered: Iterable[int]) -> Total | None:
        """Add the ranks' parts. None if an `answered` seat is missing, or any is there twice."""
        found = [part for part in parts if part is not None]
        seats = [seat for part in found for seat in part["seats"]]
        is_whole = len(found) == len(parts) and set(answered) <= set(seats)
        if not is_whole or len(set(seats)) < len(seats):
            return None
        steps = np.zeros(len(self.reduction.baseline), np.int64)
        for part in found:
            steps += decoded(part["steps"], "<i8").reshape(steps.shape)
        return steps * np.float64(Grid.of(self.reduction.clip).step)
