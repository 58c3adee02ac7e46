"""Sampled teachers. A *block* is a fresh secret sample of a group's units, with a small budget.

Cost: each unit joins a block by a secret coin of its own, at the public rate q. Only the block's
aggregator reads the sample, and its charges stop at a cap ρ that was fixed before the draw. So the
block is ρ-zCDP on its sample. At a whole order α its Rényi divergence, in either direction, is then
at most (Steinke, arXiv 2210.00597)

    D(α) = log( Σₖ C(α, k) · (1 − q)^(α − k) · qᵏ · exp(k(k − 1)ρ) ) / (α − 1).

(α − 1) times a divergence is convex in α, so a straight line between whole orders bounds it too.
The block is charged D(α)/α at the budget's own order, as subsampling.py explains. Blocks add, also
when their tokens take turns (concurrent composition; Lyu, arXiv 2207.09397).

The gain needs a sample that stays secret, size included, and that serves one block only.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hotpate.accounting.cost import Cost
from hotpate.accounting.errors import BudgetExhausted
from hotpate.accounting.ledger import Account
from hotpate.mechanisms.noise import Noise

T = TypeVar("T")

_MOST_ORDER = 2000  # above it the sum is slow, and a block is priced as if every unit were in it
_COIN_STEP = 2.0**-53  # a float64 coin can exceed its rate by this much
_ROUNDING = 1 + 1e-9


def block_price(rate: ArrayLike, rho: ArrayLike, orders: Sequence[float]) -> NDArray[np.float64]:
    """The charge for a block with the cap `rho`, valid at each of `orders`. Arrays broadcast."""
    rate, rho = np.broadcast_arrays(np.add(rate, _COIN_STEP), np.asarray(rho, np.float64))
    if not 1 < min(orders, default=0) <= max(orders) <= _MOST_ORDER:
        return rho
    price = np.zeros(rho.shape)
    for order in orders:
        low, share = math.floor(order), order % 1
        below, above = _log_moment(rate, rho, low), _log_moment(rate, rho, low + 1)
        price = np.maximum(price, ((1 - share) * below + share * above) / (order * (order - 1)))
    return np.asarray(np.fmin(rho, _ROUNDING * price))


def _log_moment(
    rate: NDArray[np.float64], rho: NDArray[np.float64], order: int
) -> NDArray[np.float64]:
    """(α − 1)·D(α). The weights add to 1, so only each term's excess over 1 is summed.

    That keeps the precision at small rates. A rate of 1 gives NaN, which `block_price` ignores.
    """
    k = np.arange(2, order + 1)
    log_ways = math.log(order) + np.log((order + 1 - k) / k).cumsum()
    rate, exponent = rate[..., None], k * (k - 1) * rho[..., None]
    with np.errstate(divide="ignore", invalid="ignore"):
        log_weights = log_ways + k * np.log(rate) + (order - k) * np.log1p(-rate)
        log_excess = exponent + np.log(-np.expm1(-exponent))
        return np.asarray(np.logaddexp.reduce(log_weights + log_excess, axis=-1, initial=0))


@dataclass
class BlockAccount:
    """Holds an aggregator to its block's cap, which is prepaid. A crash loses what is left."""

    cap: Cost
    spent: Cost = field(default_factory=Cost)

    def charge(self, cost: Cost, leaving_room_for: Cost | None = None) -> None:
        if not (self.spent + cost + (leaving_room_for or Cost())).within(self.cap):
            raise BudgetExhausted("the block's budget is spent")
        self.spent += cost


@dataclass(frozen=True)
class TeacherSampling:
    """The public parameters of one group's blocks."""

    rate: float  # at which a unit joins a block
    block_rho: float  # the most that a block's aggregator may spend
    blocks: int  # the most that are drawn
    orders: tuple[float, ...]  # the Rényi orders of the run's budget and of its ledger

    def __post_init__(self) -> None:
        if not (0 < self.rate <= 1 and 0 < self.block_rho < math.inf and self.blocks >= 0):
            raise ValueError("no sampling has such parameters")

    @cached_property
    def block_cost(self) -> Cost:
        return Cost(float(block_price(self.rate, self.block_rho, self.orders)))

    @property
    def cost(self) -> Cost:
        return self.block_cost.times(self.blocks)

    def blocks_paid(self, spent: Cost) -> int:
        """How many blocks an account has paid for, if it has `spent` so much on them."""
        return round(spent.rho / self.block_cost.rho)

    def draw(self, units: Sequence[T], account: Account, noise: Noise) -> tuple[list[T], Account]:
        """Charges for a block. Returns its secret sample, and the account for its aggregator."""
        account.charge(self.block_cost)
        return noise.poisson_sample(units, self.rate), BlockAccount(Cost(self.block_rho))
