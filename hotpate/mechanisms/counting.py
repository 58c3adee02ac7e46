"""The paid noisy count, from which a run takes its sizes when none are declared.

Cost: every unit has one label, so one unit more changes one count by 1. Discrete Gaussian noise on
each count is then 1/(2σ²)-zCDP for all labels together (Canonne, Kamath and Steinke, 2020).
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hotpate.accounting.budget import Budget
from hotpate.accounting.cost import Cost, gaussian_cost, gaussian_sigma
from hotpate.accounting.ledger import Account
from hotpate.mechanisms.noise import Noise

BUDGET_SHARE = 0.02


@dataclass(frozen=True)
class Counter:
    sigma: float
    earlier_rho: float = 0.0  # the other shared charges before the plan, and any that a crash lost

    @classmethod
    def within(cls, budget: Budget) -> "Counter":
        return cls(gaussian_sigma(BUDGET_SHARE * budget.cap.rho, 1))

    @property
    def cost(self) -> Cost:
        return gaussian_cost(self.sigma, 1)

    @property
    def all_shared(self) -> Cost:
        return Cost(self.earlier_rho) + self.cost

    def release(self, true_counts: Sequence[int], account: Account, noise: Noise) -> list[int]:
        account.charge(self.cost)
        noisy = noise.add_discrete_gaussian(np.array(true_counts, np.int64), self.sigma)
        return [int(count) for count in noisy]
