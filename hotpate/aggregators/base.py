"""What every aggregator provides: one frozen value holds both its parameters and their price."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ..accounting.cost import Cost
from ..accounting.ledger import Account
from ..noise import Noise
from ..teachers.partition import SENSITIVITY, Layout


@dataclass(frozen=True, repr=False)
class Ballot:
    """One attempt's votes."""

    counts: NDArray[np.int64]  # private; one for every token of the vocabulary
    public_scores: NDArray[np.float64]  # log p_public + g; the largest is the public vote


class Answer(NamedTuple):
    """All that leaves an aggregator. `heard` is evidence that teachers, not noise, decided."""

    token: int | None
    heard: bool


# Charges first, and raises BudgetExhausted if it cannot.
Aggregate = Callable[[Ballot], Answer]


@dataclass(frozen=True)
class Sizing:
    """The public values from which one cohort's mechanism is calibrated."""

    layout: Layout
    teachers: int
    cap: Cost
    sigma: float | None = None
    tokens_needed: int | None = None  # if given, budget beyond these tokens lowers the noise


@dataclass(frozen=True)
class Mechanism(ABC):
    name: ClassVar[str]

    layout: Layout
    teachers: int  # a public stand-in, never the true number of solo teachers

    @property
    def sensitivity(self) -> int:
        return SENSITIVITY[self.layout]

    @classmethod
    @abstractmethod
    def calibrate(cls, sizing: Sizing) -> Self: ...

    @property
    @abstractmethod
    def cost(self) -> Cost:
        """The most that one cohort can be charged."""

    @abstractmethod
    def least_cost(self, attempts: int) -> Cost:
        """What a cohort that made so many attempts was certainly charged."""

    @property
    @abstractmethod
    def attempt_limit(self) -> float:
        """The most attempts that `cost` covers."""

    @property
    @abstractmethod
    def tokens(self) -> float:
        """The number of tokens that a cohort can be expected to write."""

    @abstractmethod
    def summary(self) -> str:
        """The parameters in a few words, for the plan."""

    @abstractmethod
    def open(self, account: Account, noise: Noise) -> Aggregate:
        """Start aggregating for one cohort."""
