"""Answers each query from a fresh secret sample of the teachers.

Cost: a query is one block, and mechanisms/blocks.py proves its price for one teacher added or
removed. Counts are thinned: a class with c votes keeps Binomial(c, q) of them, which is how the
counts of a sample are distributed. `PooledSampling` has the price for one teacher replaced.
"""

import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from hotpate.accounting.cost import Cost, affordable
from hotpate.accounting.errors import BudgetExhausted
from hotpate.accounting.ledger import Account
from hotpate.dropin.classes import Classes
from hotpate.mechanisms.blocks import TeacherSampling, block_price
from hotpate.mechanisms.noise import Noise
from hotpate.mechanisms.protocol import Answer, Mechanism, Session, Step
from hotpate.teachers.backends.reductions import NO_VOTE, Histogram

_HALVINGS = 40


class PooledSampling(TeacherSampling):
    """Blocks under one teacher replaced. Each may read its counts only once, under N(0, σ²).

    Cost: fix the other teachers' coins and the randomness of all votes; averaging over them cannot
    raise the worst divergence. The teacher votes for class a, and its replacement for class b. Its
    coin then moves only count a on one side, and only count b on the other, so on both sides the
    noisy counts are independent and their divergences add. Counts a and b each differ by one
    sampled vote, added or removed, at ρ = 1/(2σ²), which is half the cap. So the price is twice
    that of a solo block with half the cap. An abstention only drops one of the two terms.

    A second reading of the sample, such as gnmax's test, would tie the counts together.
    """

    @cached_property
    def block_cost(self) -> Cost:
        return Cost(float(block_price(self.rate, self.block_rho / 2, self.orders))).times(2)


def widest_blocks(
    kind: type[TeacherSampling], rho: float, rate: float, blocks: int, orders: tuple[float, ...]
) -> TeacherSampling:
    """The sampling with the largest cap at which all the `blocks` fit in `rho`."""
    # A block costs at most its cap, and at least rate² times that.
    low, high = rho / blocks / 2, 2 * rho / blocks / rate**2
    for _ in range(_HALVINGS):
        middle = math.sqrt(low * high)
        if affordable(kind(rate, middle, blocks, orders).block_cost, rho) >= blocks:
            low = middle
        else:
            high = middle
    return kind(rate, low, blocks, orders)


def describe(sampling: TeacherSampling, teachers: int) -> dict[str, Any]:
    """The receipt's entry. `teachers` is the public size of the whole ensemble."""
    return asdict(sampling) | {"orders": list(sampling.orders), "teachers": teachers}


@dataclass(frozen=True, repr=False)
class Poll:
    """One query, with teachers that have not voted yet."""

    teachers: list[Any]  # a list, so that a position cannot be taken for a label
    vote: Callable[[Any], Any]
    classes: Classes

    def of_all(self) -> Histogram:
        return self._counted(list(map(self._position, self.teachers)))

    def of_sample(self, members: Sequence[int]) -> Histogram:
        with warnings.catch_warnings(action="ignore"):  # a warning would name a member
            return self._counted(list(map(self._position_or_none, members)))

    def _counted(self, positions: list[int]) -> Histogram:
        return Histogram.of(np.array(positions, np.int64), self.classes.count)

    def _position(self, teacher: Any) -> int:
        vote = self.vote(teacher)
        if np.ndim(vote):
            raise ValueError("`vote` must return one class, and not a list or an array")
        return int(self.classes.votes([vote.item() if hasattr(vote, "item") else vote])[0])

    def _position_or_none(self, member: int) -> int:
        try:
            return self._position(self.teachers[member])
        except Exception:  # an error would show that this teacher is in the sample
            return NO_VOTE


@dataclass(repr=False)
class SampledSession(Session):
    """Pays for a block, draws its sample, and opens the mechanism for that one query."""

    mechanism: Mechanism
    sampling: TeacherSampling
    account: Account
    noise: Noise
    drawn: int = 0

    def release(self, result: Histogram | Poll, step: Step) -> Answer:
        if self.drawn >= self.sampling.blocks:
            raise BudgetExhausted("the budget's queries are spent")
        draw = partial(self.sampling.draw, account=self.account, noise=self.noise)
        if isinstance(result, Poll):
            members, block = draw(range(len(result.teachers)))
            sample = result.of_sample(members)
        elif result.votes is not None:
            members, block = draw(range(len(result.votes)))
            sample = Histogram.of(result.votes[members], len(result.counts))
        else:
            _, block = draw(())
            sample = Histogram(self.noise.generator().binomial(result.counts, self.sampling.rate))
        self.drawn += 1
        return self.mechanism.open(block, self.noise).release(sample, step)
