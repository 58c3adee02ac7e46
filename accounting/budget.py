"""Conversion between ρ and (ε, δ). dp-accounting confirms a budget before it is spent."""

import math
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from .cost import UNLIMITED, Cost

# dp-accounting's default orders are loose at small ε. It ignores orders up to 1.01.
_ORDERS = 1 + np.geomspace(0.0101, 1e9, 4000)


@lru_cache
def epsilon_of(rho: float, delta: float, order: float | None = None) -> float:
    """The ε at which ρ-zCDP is (ε, δ)-differentially private, by the best order or a given one."""
    if rho == 0 or math.isinf(rho):
        return rho
    import dp_accounting  # takes a second, which `--help` and `plan` should not pay

    accountant = dp_accounting.rdp.RdpAccountant(_ORDERS if order is None else [order])
    accountant.compose(dp_accounting.ZCDpEvent(rho))
    return float(accountant.get_epsilon(delta))


@lru_cache
def largest_rho(epsilon: float, delta: float) -> float:
    """The accountant's conversion, solved for ρ at each order, and rounded down."""
    return max(0.0, float(np.max((epsilon - _slack(delta)) / _ORDERS))) * (1 - 1e-9)


def rough_epsilon(rho: float, delta: float, order: float | None = None) -> float:
    """`epsilon_of` without importing dp-accounting. It is for forecasts only."""
    orders = _ORDERS if order is None else np.array([order])
    return max(0.0, float(np.min(rho * orders + _slack(delta, orders)))) if rho else 0.0


def _slack(delta: float, orders: NDArray[np.float64] = _ORDERS) -> NDArray[np.float64]:
    return np.log1p(-1 / orders) - (math.log(delta) + np.log(orders)) / (orders - 1)


def conversion_delta(delta: float, delta_extra: float) -> float:
    """What is left of δ for the conversion, rounded down."""
    return math.nextafter(delta - delta_extra, 0) if delta_extra else delta


@dataclass(frozen=True)
class Budget:
    """An (ε, δ) guarantee, and the `cap` on total cost under which it holds."""

    epsilon: float
    delta: float
    cap: Cost
    set_aside: float = 0.0  # the part of δ that is kept out of the conversion, for δ_extra

    @classmethod
    def of(cls, epsilon: float, delta: float, set_aside: float = 0.0) -> "Budget":
        if not (epsilon > 0 and 0 <= set_aside < delta < 1):
            raise ValueError("a budget needs ε > 0 and 0 ≤ δ_extra < δ < 1")
        if math.isinf(epsilon):
            return cls(epsilon, delta, UNLIMITED)
        rho = largest_rho(epsilon, conversion_delta(delta, set_aside))
        return cls(epsilon, delta, Cost(rho, set_aside), set_aside)

    @property
    def is_finite(self) -> bool:
        return math.isfinite(self.epsilon)

    @property
    def order(self) -> float:
        """The Rényi order at which a finite cap is converted. It is fixed before any charge."""
        slack = _slack(conversion_delta(self.delta, self.set_aside))
        return float(_ORDERS[np.argmin(self.cap.rho * _ORDERS + slack)])

    def orders_with(self, ledger: "Budget | None") -> tuple[float, ...]:
        """The orders at which this run's charges must hold: its own, and that of its `ledger`."""
        return tuple(sorted({b.order for b in (self, ledger or self) if b.is_finite}))

    def epsilon_for(self, rho: float, at_own_order: bool = False) -> float:
        """Convert `rho` to an ε at this budget's δ.

        Pass `at_own_order` if `rho` includes charges for samples, which hold only at `order`.
        """
        if at_own_order and not self.is_finite:
            return math.inf
        order = self.order if at_own_order else None
        return epsilon_of(rho, conversion_delta(self.delta, self.set_aside), order)

    def confirm(self) -> None:
        """Raise ArithmeticError unless dp-accounting agrees that the cap gives this ε."""
        if not self.epsilon_for(self.cap.rho) <= self.epsilon:
            raise ArithmeticError(f"dp-accounting does not confirm ε = {self.epsilon:g} for this ρ")

    def with_delta(self, delta: float) -> "Budget":
        """The same ε at a smaller δ, which is split in the same way."""
        lower = Budget.of(self.epsilon, delta, self.set_aside * (delta / self.delta))
        return replace(lower, cap=Cost(lower.cap.rho, min(lower.set_aside, self.cap.delta_extra)))

    def portion(self, epsilon: float, delta: float) -> "Budget":
        """A budget for one run out of this finite one.

        It splits δ in the same way, so that a run may ask for the whole of this budget, and it
        takes no greater a share of δ_extra than of ρ, so that neither runs out first.
        """
        run = Budget.of(epsilon, delta, self.set_aside * (delta / self.delta))
        if not run.is_finite:
            return run
        share = (1 - 1e-9) * run.cap.rho / self.cap.rho
        return replace(run, cap=Cost(run.cap.rho, min(run.set_aside, share * self.set_aside)))
