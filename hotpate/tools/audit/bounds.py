"""What the frequencies of one event, on two neighbouring inputs, prove about privacy."""

import math

import numpy as np
from scipy.special import betaincinv

_ORDERS = np.geomspace(1.001, 200, 80)


def separated(often: int, seldom: int, trials: int, confidence: float) -> tuple[float, float]:
    """A lower limit on one probability and an upper limit on the other (Clopper–Pearson).

    Both hold together with probability `confidence` or more.
    """
    tail = (1 - confidence) / 2
    low = betaincinv(often, trials - often + 1, tail) if often else 0.0
    high = betaincinv(seldom + 1, trials - seldom, 1 - tail) if seldom < trials else 1.0
    return float(low), float(high)


def least_epsilon(low: float, high: float, delta: float) -> float:
    """The smallest ε that these probabilities allow, since low ≤ e^ε·high + δ must hold."""
    return math.log((low - delta) / high) if low - delta > high else 0.0


def least_rho(low: float, high: float, delta_extra: float, order: float | None = None) -> float:
    """The smallest ρ for which the event's Rényi divergence is ≤ αρ, at `order` or at every α."""
    orders = _ORDERS if order is None else np.array([order])
    low, high = low - delta_extra, high + delta_extra
    if low <= high:
        return 0.0
    log_p, log_q = np.log([low, 1 - low]), np.log([high, 1 - high])
    terms = np.outer(orders, log_p) + np.outer(1 - orders, log_q)
    return float(np.max(np.logaddexp(*terms.T) / (orders * (orders - 1))))
