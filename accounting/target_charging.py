"""The price of mechanisms that pay only for hits (Cohen and Lyu, The Target-Charging Technique).

Each call is ε₀-differentially private. On a pair of neighbouring inputs it can be written as a
mixture: with some probability it ignores which input it has, and otherwise it is an ε₀-private call
that hits its target with probability q or more, on either input. A block halts at its τ-th hit, so
it makes more than r calls of the second kind with probability at most P[Binomial(r, q) < τ] ≤ δ*,
and r such calls are r·ε₀²/2-zCDP. Charging for the τ hits alone would be unsound.

The constants q were derived for this project, and the tests confirm them by brute force.
"""

import bisect
import math
from fractions import Fraction

from .cost import Cost, round_up

_MOST_CALLS = 2**50
_SAFE = 1 - 1e-12  # covers the rounding of exp and of the binomial tail


def between_q(epsilon0: float, gap: int) -> float:
    """For a target of `gap` consecutive values of a count under discrete Laplace noise."""
    return -math.expm1(-epsilon0 * gap) * sparse_q(epsilon0)


def sparse_q(epsilon0: float) -> float:
    """For a target of every outcome but one."""
    return _SAFE * math.exp(-epsilon0) / (1 + math.exp(-epsilon0))


def unstable_release(epsilon0: float, high: int) -> float:
    """δ₀: the chance that a margin of 1 or less, which one unit could overturn, reaches `high`."""
    return math.exp(-epsilon0 * (high - 1)) / (1 + math.exp(-epsilon0)) / _SAFE


def _enough(calls: int, hits: int, q: float, delta_star: float) -> bool:
    from scipy.special import betaincc  # slow to import, and most runs do without it

    return calls >= hits and bool(betaincc(hits, calls - hits + 1, q) <= _SAFE * delta_star)


def calls_to_pay_for(hits: int, q: float, delta_star: float) -> int:
    """r, the least number with P[Binomial(r, q) < hits] ≤ δ*."""
    calls = bisect.bisect_left(
        range(_MOST_CALLS), True, key=lambda r: _enough(r, hits, q, delta_star)
    )
    if calls == _MOST_CALLS:
        raise OverflowError("no number of calls bounds these hits")
    return calls


def block_cost(epsilon0: float, hits: int, q: float, delta_star: float) -> Cost:
    if hits == 0:
        return Cost()
    calls = calls_to_pay_for(hits, q, delta_star)
    return Cost(round_up(calls * Fraction(epsilon0) ** 2 / 2), delta_star)


def affordable_hits(epsilon0: float, q: float, delta_star: float, rho: float) -> int:
    """The most hits whose block costs `rho` or less."""
    calls = min(math.floor(2 * Fraction(rho) / Fraction(epsilon0) ** 2), _MOST_CALLS // 1024)
    return bisect.bisect_left(
        range(1, calls + 1), True, key=lambda hits: not _enough(calls, hits, q, delta_star)
    )
