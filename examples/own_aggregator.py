"""An aggregator from outside hotpate: the top token under Gaussian noise, if it stands out.

Cost: one unit changes the counts by a vector whose squared length is `sensitivity` at most. So
N(0, σ²) on every count is sensitivity / 2σ²-zCDP, and the rest reads only the noisy counts.
"""

import math
from dataclasses import dataclass
from typing import Self

import hotpate
from hotpate.mechanisms import (
    Account,
    Answer,
    Cost,
    Histogram,
    Mechanism,
    Noise,
    Session,
    Sizing,
    Step,
)

MARGIN = 1 + 1e-6  # keeps rounding on the safe side


@dataclass(frozen=True)
class NoisyTop(Mechanism):
    options = ("max_attempts",)

    sigma: float
    attempts: int | None  # None at ε = inf, since a receipt cannot hold infinity

    @classmethod
    def calibrate(cls, sizing: Sizing) -> Self:
        rho, sensitivity = sizing.cap.rho, sizing.sensitivity
        if math.isinf(rho):
            return cls(sizing.layout, sizing.teachers, sigma=0.0, attempts=None)
        usual_sigma = sizing.teachers / 16
        attempts = sizing.max_attempts or int(2 * rho * usual_sigma**2 / sensitivity)
        sigma = MARGIN * math.sqrt(sensitivity * max(1, attempts) / (2 * rho))
        return cls(sizing.layout, sizing.teachers, sigma, attempts)

    @property
    def attempt_limit(self) -> float:
        return math.inf if self.attempts is None else self.attempts

    @property
    def tokens(self) -> float:
        if self.sigma > self.teachers / 8:  # the noise would drown the votes
            return 0
        return self.attempt_limit / 2  # some attempts fail

    @property
    def attempt_cost(self) -> Cost:
        return Cost(MARGIN * self.sensitivity / (2 * self.sigma**2) if self.sigma else math.inf)

    @property
    def noise_scale(self) -> float:
        return self.sigma

    def passing_count(self, classes: int) -> float:
        """Noise alone lifts some token past this in under 1% of attempts."""
        return self.sigma * math.sqrt(2 * math.log(100 * classes))

    def open(self, account: Account, noise: Noise) -> Session:
        return NoisyTopSession(self, account, noise)


@dataclass
class NoisyTopSession(Session):
    mechanism: NoisyTop
    account: Account
    noise: Noise

    def release(self, result: Histogram, step: Step) -> Answer:
        self.account.charge(self.mechanism.attempt_cost)  # raises once the budget is spent
        noisy = self.noise.add_gaussian(result.counts, self.mechanism.sigma)
        top = int(noisy.argmax())
        if noisy[top] > self.mechanism.passing_count(len(noisy)):
            return Answer(top, heard=True)  # teacher signal: noise alone seldom passes
        return Answer(None, heard=False)


if __name__ == "__main__":
    aggregator = hotpate.Aggregator(NoisyTop, epsilon=1, teachers=500, classes=3, max_attempts=20)
    print(aggregator([20, 450, 30]), aggregator.receipt)
