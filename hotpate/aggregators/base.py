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
from ..teachers.backends.base import NO_VOTE, Votes
from ..teachers.partition import SENSITIVITY, Layout

LARGE_VOCABULARY = 2**18  # stands in for the vocabulary, which a plan does not know


class Leeway(NamedTuple):
    """What the caller can tell an aggregator from earlier answers, which are public."""

    spare: int = 0  # further attempts that may go to these same votes
    has_teachers: bool = False  # the cohort has been heard too often for chance


NO_LEEWAY = Leeway()


@dataclass(frozen=True, repr=False)
class Ballot:
    """One attempt's votes."""

    counts: NDArray[np.int64]  # private; one for every token of the vocabulary
    public_scores: NDArray[np.float64] | None = None  # a log prior, topped by the public vote
    votes: Votes | None = None  # private; by teacher, in the same order at every attempt
    leeway: Leeway = NO_LEEWAY

    @classmethod
    def of(
        cls,
        votes: Votes,
        size: int,
        public_scores: NDArray[np.float64] | None = None,
        leeway: Leeway = NO_LEEWAY,
    ) -> Self:
        return cls(histogram(votes, size), public_scores, votes, leeway)


def histogram(votes: Votes, size: int) -> NDArray[np.int64]:
    return np.bincount(votes[votes != NO_VOTE], minlength=size)


class Answer(NamedTuple):
    """All that leaves an aggregator. `heard` is evidence that teachers, not noise, decided."""

    token: int | None
    heard: bool
    attempts: int = 1


FAILED = Answer(None, heard=False)


def public_vote(ballot: Ballot) -> Answer:
    """Reads no votes, and so costs nothing."""
    assert ballot.public_scores is not None
    return Answer(int(ballot.public_scores.argmax()), heard=False)


# Charges first, and raises BudgetExhausted if it cannot.
Aggregate = Callable[[Ballot], Answer]


@dataclass(frozen=True)
class Sizing:
    """The public values from which one cohort's mechanism is calibrated."""

    layout: Layout
    teachers: int
    cap: Cost
    classes: int = LARGE_VOCABULARY
    tokens_needed: int | None = None  # if given, budget beyond these tokens lowers the noise
    # The user's own choices. Each mechanism names those that it takes.
    sigma: float | None = None
    threshold: float | None = None
    max_attempts: int | None = None
    individual_charging: bool = False


@dataclass(frozen=True)
class Mechanism(ABC):
    suits: ClassVar[str]
    options: ClassVar[tuple[str, ...]]
    is_private: ClassVar[bool] = True
    spends_delta: ClassVar[bool] = False
    failures_are_free: ClassVar[bool] = False
    usual_sampler: ClassVar[str] = "coordinated"

    layout: Layout
    teachers: int  # a public stand-in, never the true number of solo teachers

    @property
    def sensitivity(self) -> int:
        return SENSITIVITY[self.layout]

    @classmethod
    @abstractmethod
    def calibrate(cls, sizing: Sizing) -> Self:
        """Parameters that cost `sizing.cap` at most. If none work, `tokens` is 0."""

    @property
    @abstractmethod
    def cost(self) -> Cost:
        """The most that one cohort can be charged."""

    @abstractmethod
    def least_cost(self, attempts: int, yields: int) -> Cost:
        """What a cohort that made so many attempts and yields was certainly charged."""

    @property
    @abstractmethod
    def attempt_limit(self) -> float:
        """The most attempts that `cost` covers."""

    @property
    @abstractmethod
    def tokens(self) -> float:
        """The number of tokens that a cohort can be expected to write."""

    @property
    @abstractmethod
    def noise_scale(self) -> float:
        """In votes."""

    @abstractmethod
    def passing_count(self, classes: int) -> float:
        """About the count at which a token with no rival is released half the time."""

    @abstractmethod
    def summary(self) -> str:
        """The parameters in a few words, for the plan."""

    @abstractmethod
    def rest(self, spent: Cost, attempts: int) -> Self:
        """What is left to a resumed cohort that was charged `spent` and made `attempts` or more."""

    @abstractmethod
    def open(self, account: Account, noise: Noise) -> Aggregate:
        """Start aggregating for one cohort."""
