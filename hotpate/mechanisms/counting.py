"""Noisy counts of units in disjoint sets.

Cost: a unit lies in one set, so one unit more changes one count by 1. Discrete Gaussian noise on
each count is then 1/(2σ²)-zCDP for all of them together (Canonne, Kamath and Steinke, 2020).
"""

from collections.abc import Sequence

import numpy as np

from hotpate.accounting.cost import gaussian_cost
from hotpate.accounting.ledger import Account
from hotpate.mechanisms.noise import Noise


def noisy_counts(counts: Sequence[int], sigma: float, account: Account, noise: Noise) -> list[int]:
    account.charge(gaussian_cost(sigma, 1))
    return [int(count) for count in noise.add_discrete_gaussian(np.array(counts, np.int64), sigma)]


def noisy_rows(
    rows: Sequence[Sequence[int]], sigma: float, account: Account, noise: Noise
) -> list[list[int]]:
    """The same for rows of counts, where a unit lies in one set of one row."""
    counts = iter(noisy_counts([count for row in rows for count in row], sigma, account, noise))
    return [[next(counts) for _ in row] for row in rows]
