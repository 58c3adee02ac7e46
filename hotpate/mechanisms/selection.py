"""Private units vote for their nearest public candidates, and the totals get noise.

Cost: a unit gives 1/√Q to each of Q candidates, all under its own label, so one unit more moves
the totals by a vector of length 1. N(0, σ²) on every candidate's total is then 1/(2σ²)-zCDP for
all labels together. Q and the candidates follow from released values alone. Rounds add.

A unit's choice must not depend on the units that share its product of matrices. So the vectors are
rounded to integers that are small enough for every sum to be exact, in whatever order it is taken.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from hotpate.accounting.cost import Cost, gaussian_cost, gaussian_sigma
from hotpate.accounting.ledger import Account
from hotpate.mechanisms.noise import Noise
from hotpate.mechanisms.vectors import directions
from hotpate.teachers.backends.reductions import Floats

_SCALE = 2**11  # two vectors of this length have a product of 2**22 at most; float32 holds 2**24
_PRODUCTS_AT_ONCE = 2**24


@dataclass(frozen=True, repr=False)
class VoteCounts:
    """One label's, and private."""

    counts: NDArray[np.int64]  # for each candidate, the units that chose it
    choices: int  # that each unit made


def count_votes(voters: Iterable[Floats], candidates: Floats, choices: int) -> VoteCounts:
    """`voters` gives the units' vectors, some rows at a time."""
    counts, choices = np.zeros(len(candidates), np.int64), max(1, min(choices, len(candidates)))
    if len(candidates):
        against, rows = -_integers(candidates).T, max(1, _PRODUCTS_AT_ONCE // len(candidates))
        for vectors in map(_integers, voters):
            for first in range(0, len(vectors), rows):
                distances = vectors[first : first + rows] @ against
                nearest = np.argpartition(distances, choices - 1, axis=1)[:, :choices]
                counts += np.bincount(nearest.ravel(), minlength=len(counts))
    return VoteCounts(counts, choices)


def _integers(vectors: Floats) -> NDArray[np.float32]:
    return np.trunc(_SCALE * directions(vectors)).astype(np.float32)


@dataclass(frozen=True)
class Selection:
    sigma: float
    rounds: int

    @classmethod
    def within(cls, rho: float, rounds: int) -> Self:
        return cls(gaussian_sigma(rho, 1, rounds), rounds)

    @property
    def round_cost(self) -> Cost:
        return gaussian_cost(self.sigma, 1)

    @property
    def cost(self) -> Cost:
        """Added one by one, as the ledger does."""
        return sum([self.round_cost] * self.rounds, Cost())

    def release(self, labels: Sequence[VoteCounts], account: Account, noise: Noise) -> list[Floats]:
        """One round's totals. Only choices that are made from them may be published."""
        account.charge(self.round_cost)
        totals = (label.counts * ((1 - 1e-12) / math.sqrt(label.choices)) for label in labels)
        return [noise.add_gaussian(exact, self.sigma) for exact in totals]
