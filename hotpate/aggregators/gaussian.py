"""Aggregators that add Gaussian noise to the histogram and pay for every attempt.

Cost: one unit changes the histogram by a vector of squared length Δ₂² at most (1 solo, 2 pooled),
whatever the shared randomness. N(0, σ²) on every coordinate of a vocabulary that was fixed
beforehand is then Δ₂²/(2σ²)-zCDP (Bun and Steinke, 2016). `read` sees only the noisy histogram and
public values, so it is post-processing.
"""

import itertools
import math
from abc import abstractmethod
from dataclasses import dataclass
from statistics import NormalDist
from typing import ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from ..accounting.cost import Cost, affordable, gaussian_cost, gaussian_sigma
from ..accounting.ledger import Account, BudgetExhausted
from ..noise import Noise
from ..teachers.partition import SENSITIVITY
from .base import Aggregate, Answer, Ballot, Mechanism, Sizing

Scores = NDArray[np.float64]

STRAY_PROBABILITY = 1e-3  # β: that an attempt lets through a token that nobody voted for
HEARD_EVIDENCE = 20
WEIGHTED_GAMMA = 2


@dataclass(frozen=True)
class Gaussian(Mechanism):
    teachers_per_sigma: ClassVar[int]
    attempts_per_token: ClassVar[int]

    sigma: float
    steps_per_cohort: int | None  # None only where there is no budget

    @classmethod
    def calibrate(cls, sizing: Sizing) -> Self:
        rho, sensitivity = sizing.cap.rho, SENSITIVITY[sizing.layout]
        if math.isinf(rho):
            return cls(sizing.layout, sizing.teachers, sizing.sigma or 0.0, None)
        sigma = sizing.sigma or sizing.teachers / cls.teachers_per_sigma
        if sizing.tokens_needed and not sizing.sigma:
            attempts = sizing.tokens_needed * cls.attempts_per_token
            sigma = min(sigma, gaussian_sigma(rho, sensitivity, attempts))
        steps = affordable(gaussian_cost(sigma, sensitivity), rho)
        return cls(sizing.layout, sizing.teachers, sigma, steps)

    @property
    def step_cost(self) -> Cost:
        return gaussian_cost(self.sigma, self.sensitivity)

    @property
    def cost(self) -> Cost:
        steps = self.steps_per_cohort
        return Cost(math.inf) if steps is None else self.step_cost.times(steps)

    def least_cost(self, attempts: int) -> Cost:
        return self.step_cost.times(attempts)

    @property
    def attempt_limit(self) -> float:
        return math.inf if self.steps_per_cohort is None else self.steps_per_cohort

    @property
    def tokens(self) -> float:
        return self.attempt_limit / self.attempts_per_token

    def summary(self) -> str:
        return f"σ = {self.sigma:.3g}, {self.attempt_limit:,} steps a cohort"

    def open(self, account: Account, noise: Noise) -> Aggregate:
        attempts, step_cost = itertools.count(1), self.step_cost

        def aggregate(ballot: Ballot) -> Answer:
            if next(attempts) > self.attempt_limit:
                raise BudgetExhausted("the cohort's steps are spent")
            account.charge(step_cost)
            rng = noise.generator()
            return self.read(self.add_noise(ballot.counts, rng), ballot.public_scores, rng)

        return aggregate

    def add_noise(self, counts: NDArray[np.int64], rng: np.random.Generator) -> Scores:
        return counts + rng.normal(0.0, self.sigma, len(counts))

    def threshold(self, vocabulary_size: int) -> float:
        """What a token without votes reaches with probability β / V at most."""
        return max(0.5, -self.sigma * NormalDist().inv_cdf(STRAY_PROBABILITY / vocabulary_size))

    @abstractmethod
    def read(self, noisy: Scores, public_scores: Scores, rng: np.random.Generator) -> Answer: ...


class Argmax(Gaussian):
    """The paper's scheme for teachers that are alike: the top token, if it passes the threshold."""

    name = "argmax"
    teachers_per_sigma = 16
    attempts_per_token = 2

    def read(self, noisy: Scores, public_scores: Scores, rng: np.random.Generator) -> Answer:
        top = int(noisy.argmax())
        return (
            Answer(top, True) if noisy[top] >= self.threshold(len(noisy)) else Answer(None, False)
        )


class Weighted(Gaussian):
    """The paper's scheme for teachers that differ: any token past the threshold, by its count."""

    name = "weighted"
    teachers_per_sigma = 32
    attempts_per_token = 2

    def read(self, noisy: Scores, public_scores: Scores, rng: np.random.Generator) -> Answer:
        passed = np.flatnonzero(noisy >= self.threshold(len(noisy)))
        total = noisy[passed].sum()
        if rng.random() >= WEIGHTED_GAMMA * total / self.teachers:
            return Answer(None, False)
        return Answer(int(rng.choice(passed, p=noisy[passed] / total)), True)


class Guided(Gaussian):
    """The likeliest winner of the vote, with the public prompt as the prior. It never fails.

    `evidence` is the likelihood ratio of "some token got a typical winning count" to "nobody
    voted". With no teachers its mean is 1, so it reaches 20 at most 5% of the time.
    """

    name = "guided"
    teachers_per_sigma = 8
    attempts_per_token = 1

    def read(self, noisy: Scores, public_scores: Scores, rng: np.random.Generator) -> Answer:
        if self.sigma == 0:
            top = noisy.max()
            return Answer(
                int(np.where(noisy == top, public_scores, -np.inf).argmax()), bool(top > 0)
            )
        # Half the teachers at the default noise. Less noise can make out a smaller winner.
        winning_count = min(self.teachers / 2, 4 * self.sigma)
        log_prior = public_scores - _log_sum_exp(public_scores)
        scores = log_prior + winning_count * (noisy - winning_count / 2) / self.sigma**2
        log_evidence = _log_sum_exp(scores)
        token = (scores if log_evidence > 0 else public_scores).argmax()
        return Answer(int(token), log_evidence >= math.log(HEARD_EVIDENCE))


def _log_sum_exp(values: Scores) -> float:
    top = values.max()
    return float(top + np.log(np.exp(values - top).sum()))
