"""The base of aggregators whose budget is a number of steps of equal cost."""

import math
from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Any, Self

from hotpate.accounting.cost import Cost
from hotpate.accounting.errors import BudgetExhausted
from hotpate.accounting.ledger import Account
from hotpate.mechanisms.protocol import BuiltIn


class Stepped(BuiltIn):
    steps_per_cohort: int | None  # a subclass's field; None only where there is no budget

    @property
    @abstractmethod
    def step_cost(self) -> Cost: ...

    @property
    def cost(self) -> Cost:
        steps = self.steps_per_cohort
        return Cost(math.inf) if steps is None else self.step_cost.times(steps)

    def least_cost(self, attempts: int, yields: int) -> Cost:
        return self.step_cost.times(attempts)

    @property
    def attempt_limit(self) -> float:
        return math.inf if self.steps_per_cohort is None else self.steps_per_cohort

    def rest(self, spent: Cost, attempts: int) -> Self:
        if self.steps_per_cohort is None:
            return self
        paid = round(spent.rho / self.step_cost.rho) if math.isfinite(spent.rho) else attempts
        left: dict[str, Any] = {"steps_per_cohort": max(0, self.steps_per_cohort - paid)}
        return replace(self, **left)

    def with_steps(self, words: str) -> str:
        steps = self.steps_per_cohort
        return words if steps is None else f"{words}, {steps:,} steps each"


@dataclass
class Steps:
    """Counts and charges the steps that one cohort takes."""

    mechanism: Stepped
    account: Account
    spent: int = 0

    @property
    def left(self) -> float:
        return self.mechanism.attempt_limit - self.spent

    def charge(self, count: int = 1) -> None:
        if count > self.left:
            raise BudgetExhausted("the cohort's steps are spent")
        self.spent += count
        self.account.charge(self.mechanism.step_cost.times(count))
