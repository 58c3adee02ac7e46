"""Privacy costs as pairs (ρ, δ_extra), and the cost of Gaussian noise."""

import math
from dataclasses import dataclass
from fractions import Fraction


def round_up(exact: Fraction) -> float:
    """The least float that is not below `exact`."""
    nearest = float(exact)
    return nearest if nearest >= exact else math.nextafter(nearest, math.inf)


def _add_up(first: float, second: float) -> float:
    total = first + second
    rounded_down = math.isfinite(total) and math.fsum((first, second, -total)) > 0
    return math.nextafter(total, math.inf) if rounded_down else total


@dataclass(frozen=True)
class Cost:
    """A privacy cost: ρ-zCDP, except with probability `delta_extra`. Arithmetic rounds up.

    Args:
        rho: the zCDP parameter. It is infinite for a release without noise.
        delta_extra: the probability with which that bound may fail.

    Raises:
        ValueError: if either is negative or NaN.
    """

    rho: float = 0.0
    delta_extra: float = 0.0

    def __post_init__(self) -> None:
        if not (self.rho >= 0 and self.delta_extra >= 0):
            raise ValueError("a cost is never negative or NaN")

    def __add__(self, other: "Cost") -> "Cost":
        """Return the cost of both releases on the same units (sequential composition)."""
        return Cost(_add_up(self.rho, other.rho), _add_up(self.delta_extra, other.delta_extra))

    def times(self, count: int) -> "Cost":
        """Return the cost of `count` such releases on the same units."""
        if math.isinf(self.rho):
            return self if count else Cost()
        return Cost(
            round_up(Fraction(self.rho) * count), round_up(Fraction(self.delta_extra) * count)
        )

    def maximum(self, other: "Cost") -> "Cost":
        """Return the cost of this release and `other` on disjoint units (parallel composition)."""
        return Cost(max(self.rho, other.rho), max(self.delta_extra, other.delta_extra))

    def within(self, cap: "Cost") -> bool:
        """Return whether neither `rho` nor `delta_extra` is greater than that of `cap`."""
        return self.rho <= cap.rho and self.delta_extra <= cap.delta_extra


UNLIMITED = Cost(math.inf, math.inf)


def gaussian_cost(sigma: float, squared_sensitivity: int) -> Cost:
    """Δ₂² / 2σ², for continuous or discrete Gaussian noise. It is infinite if σ is 0."""
    if sigma == 0:
        return Cost(math.inf)
    return Cost(round_up(squared_sensitivity / (2 * Fraction(sigma) ** 2)))


def affordable(cost: Cost, rho: float) -> int:
    """How many charges of `cost`, one after another, certainly fit in a finite `rho`."""
    if math.isinf(cost.rho):
        return 0
    # Each of n additions may round up by one part in 2**52, so n·(1 + n·2**-51) has to fit.
    exact = Fraction(rho) / Fraction(cost.rho)
    return math.floor(exact / (1 + exact / 2**51))


def gaussian_sigma(rho: float, squared_sensitivity: int, steps: int = 1) -> float:
    """The smallest σ at which `steps` Gaussian releases fit in `rho`."""
    if math.isinf(rho):
        return 0.0
    sigma = math.sqrt(squared_sensitivity * steps / (2 * rho))
    while affordable(gaussian_cost(sigma, squared_sensitivity), rho) < steps:
        sigma *= 1 + 1e-6
    return sigma
