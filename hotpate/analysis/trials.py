"""Runs the product's own aggregators over stored draws, and notes what each attempt cost."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache

import numpy as np
from numpy.typing import NDArray

from ..accounting.cost import Cost
from ..aggregators.base import Ballot, Mechanism
from ..aggregators.targeted import Block
from ..noise import Noise
from ..settings import Settings
from ..teachers.backends.base import NO_VOTE, Floats
from ..teachers.partition import Layout
from .draws import Draws

# Each aggregator is tried at its default noise and threshold, and at these fractions of them.
# Cold votes can need a far lower threshold, and would otherwise seem to buy nothing at any ε.
QUIETER = (1, 3, 9, 27)


@dataclass(frozen=True)
class Setup:
    aggregator: str
    sampler: str
    layout: Layout
    teachers: int
    classes: int
    delta: float
    quieter: int

    def settings(self, epsilon: float) -> Settings:
        usual = Settings(
            epsilon=epsilon,
            delta=self.delta,
            aggregator=self.aggregator,
            layout=self.layout,
            teachers=self.teachers,
        )
        default = usual.mechanism(self.teachers, usual.budget().cap, self.classes)
        if "sigma" in default.options:
            return replace(usual, sigma=max(1e-3, default.noise_scale / self.quieter))
        return replace(usual, threshold=max(1, default.passing_count(self.classes) / self.quieter))


@cache
def calibrated(setup: Setup, epsilon: float) -> tuple[Mechanism, float]:
    """The mechanism, and what it may spend: hits if it is a block, and otherwise ρ."""
    settings = setup.settings(epsilon)
    cap = settings.budget().cap
    mechanism = settings.mechanism(setup.teachers, cap, setup.classes)
    if not mechanism.tokens:
        return mechanism, 0
    return mechanism, mechanism.hits if isinstance(mechanism, Block) else cap.rho


class _Meter:
    rho = 0.0

    def charge(self, cost: Cost, leaving_room_for: Cost | None = None) -> None:
        self.rho += cost.rho


@dataclass
class Trial:
    """One setup's attempts. Each list has an array for each prefix, with a value for each draw."""

    setup: Setup
    draws: int
    answers: list[NDArray[np.int64]] = field(default_factory=list)  # NO_VOTE for a failure
    decided: list[NDArray[np.bool_]] = field(default_factory=list)  # by teachers, not by noise
    spent: list[Floats] = field(default_factory=list)


def _attempt(mechanism: Mechanism, ballot: Ballot, noise: Noise) -> tuple[int | None, bool, float]:
    meter = _Meter()
    if not isinstance(mechanism, Block):
        answer = mechanism.open(meter, noise)(ballot)
        return answer.token, answer.heard, meter.rho
    answer, is_hit = mechanism.attempts(noise)(ballot)
    return answer.token, answer.heard, is_hit


def run_trials(
    trials: Sequence[Trial],
    draws: Draws,
    log_public: Floats,
    epsilon: float,
    noise: Noise,
    on_draw: Callable[[], None],
) -> None:
    """Adds one prefix. Every trial must be able to run at `epsilon`, which changes no noise."""
    mechanisms = [calibrated(trial.setup, epsilon)[0] for trial in trials]
    # A block of one hit halts at every hit, which shows where they fall.
    mechanisms = [replace(m, hits=1) if isinstance(m, Block) else m for m in mechanisms]
    for trial in trials:
        trial.answers.append(np.empty(trial.draws, dtype=np.int64))
        trial.decided.append(np.empty(trial.draws, dtype=bool))
        trial.spent.append(np.empty(trial.draws))
    for draw in range(len(next(iter(draws.votes.values())))):
        prior, ballots = log_public + draws.gumbel(draw), {}
        for trial, mechanism in zip(trials, mechanisms, strict=True):
            if draw >= trial.draws:
                continue
            sampler, teachers = key = trial.setup.sampler, trial.setup.teachers
            if key not in ballots:
                votes = draws.votes[sampler][draw, :teachers].astype(np.int64)
                ballots[key] = Ballot.of(votes, len(prior), prior)
            token, heard, spent = _attempt(mechanism, ballots[key], noise)
            trial.answers[-1][draw] = NO_VOTE if token is None else token
            trial.decided[-1][draw] = heard and ballots[key].counts[token] > mechanism.noise_scale
            trial.spent[-1][draw] = spent
        on_draw()
