"""The paid count of how often each category occurs, alone and after the one before it.

Cost: a unit has one class in each of k slots. It adds 1 to its cell in each slot's totals and in
each slot's table, so the squared length of its change is 2k. Discrete Gaussian noise of variance
2kσ² on every cell is then 1/(2σ²)-zCDP.
"""

import math
from collections.abc import Iterable, Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from hotpate.accounting.cost import gaussian_cost
from hotpate.accounting.ledger import Account
from hotpate.mechanisms.noise import Noise


def cell_sigma(sigma: float, slots: int) -> float:
    return sigma * math.sqrt(2 * slots) * (1 + 1e-9)


def noisy_tables(
    units: Iterable[Sequence[int]],
    classes: Sequence[int],
    sigma: float,
    account: Account,
    noise: Noise,
) -> list[NDArray[np.int64]]:
    """A unit is its label's number and its class in each slot. `classes` counts those of each.

    A slot's table has a row for each class of the slot before, and then a row of totals.
    """
    tables = [np.zeros((before + 1, after), np.int64) for before, after in pairwise(classes)]
    for unit in units:
        for table, (before, after) in zip(tables, pairwise(unit), strict=True):
            table[[before, -1], after] += 1
    account.charge(gaussian_cost(sigma, 1))
    scale = cell_sigma(sigma, len(tables))
    return [noise.add_discrete_gaussian(t.ravel(), scale).reshape(t.shape) for t in tables]
