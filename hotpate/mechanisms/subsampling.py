"""The price of DP-SGD's steps, each of which is a Gaussian sum over a Poisson sample of units.

Cost: no single ρ holds sampling's gain at all Rényi orders. But a budget turns its ρ into ε at one
order α, which its (ε, δ) fix before any charge. A charge of ρ bounds the divergence at α by αρ, and
a filter on that sum is valid for adaptive charges (Feldman and Zrnic, 2021). So a step is charged
its divergence at α, divided by α, and the budget is then converted at α alone. A run and its ledger
each have an order, and a step is charged the larger of the two figures, which serves both.
blocks.py charges sampled teachers in the same way.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Self

from hotpate.accounting.cost import Cost, affordable, gaussian_cost, gaussian_sigma

# dp-accounting's series for a fractional order converges only in about this range.
_LEAST_FRACTIONAL, _MOST_FRACTIONAL, _MOST_ORDER = 2, 64, 2000
_LEAST_SIGMA, _HALVINGS = 0.1, 20


@lru_cache
def _rho_at(order: float, rate: float, sigma: float) -> float:
    """One step's Rényi divergence at `order`, divided by `order`.

    Where dp-accounting cannot compute it, this uses a higher order or ignores the sampling. Both
    give an upper bound.
    """
    import dp_accounting

    unsampled = gaussian_cost(sigma, 1).rho
    if not sigma or order > _MOST_ORDER:
        return unsampled
    is_near = _LEAST_FRACTIONAL < order < _MOST_FRACTIONAL
    accountant = dp_accounting.rdp.RdpAccountant([order if is_near else math.ceil(order)])
    step = dp_accounting.PoissonSampledDpEvent(rate, dp_accounting.GaussianDpEvent(sigma))
    divergence = float(accountant.compose(step).rdp[0])
    return min(unsampled, (divergence * (1 + 1e-9) + 1e-12) / order)


@dataclass(frozen=True)
class Schedule:
    rate: float  # at which a unit is sampled
    steps: int
    sigma: float  # in units of the clip
    orders: tuple[float, ...]

    def __post_init__(self) -> None:
        if not (0 < self.rate <= 1 and self.steps >= 0 and self.sigma >= 0):
            raise ValueError("no training has such a schedule")

    @classmethod
    def within(cls, rho: float, rate: float, steps: int, orders: Sequence[float]) -> Self:
        """The schedule with the least noise at which all `steps` fit in `rho`."""
        best = cls(rate, steps, gaussian_sigma(rho, 1, steps), tuple(orders))
        low = _LEAST_SIGMA
        for _ in range(_HALVINGS * (best.sigma > low)):
            trial = cls(rate, steps, math.sqrt(low * best.sigma), best.orders)
            if affordable(trial.step_cost, rho) >= steps:
                best = trial
            else:
                low = trial.sigma
        return best

    @property
    def step_cost(self) -> Cost:
        by_order = (_rho_at(order, self.rate, self.sigma) for order in self.orders)
        return Cost(max(by_order, default=gaussian_cost(self.sigma, 1).rho))

    @property
    def cost(self) -> Cost:
        return self.step_cost.times(self.steps)
