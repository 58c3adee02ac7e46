"""Runs the real aggregators over stored draws, and notes what each attempt cost."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hotpate.accounting.cost import Cost
from hotpate.accounting.errors import BudgetExhausted
from hotpate.config.groups import VOTING_AGGREGATOR
from hotpate.config.settings import Settings
from hotpate.errors import SettingsError
from hotpate.mechanisms.aggregators import AGGREGATORS
from hotpate.mechanisms.aggregators.blend import Blend
from hotpate.mechanisms.aggregators.targeted import Block
from hotpate.mechanisms.noise import Noise
from hotpate.mechanisms.protocol import Answer, Mechanism, Step
from hotpate.mechanisms.registry import is_built_in, name_of
from hotpate.teachers.backends.reductions import NO_VOTE, Floats, Histogram, Vote
from hotpate.teachers.prompts.partition import Layout
from hotpate.tools.curves.draws import COLD, SAMPLERS, SCORES, Draws
from hotpate.tools.meter import Meter

# Each aggregator is tried with its default noise or threshold divided by each of these.
# Cold votes can need a far lower threshold, and would otherwise seem to buy nothing at any ε.
QUIETER = (1, 3, 9, 27)
AMPLE_EPSILON = 1e4  # pays for an attempt at any of those


class Contestant(NamedTuple):
    kind: type[Mechanism]
    sampler: str

    @property
    def name(self) -> str:
        return name_of(self.kind)

    @property
    def can_sample(self) -> bool:
        """It must cost ρ alone, and have the same noise under any cap, as built-in ones do."""
        return is_built_in(self.kind) and not self.kind.spends_delta


def contestants(
    extra: Sequence[type[Mechanism]], chosen: Sequence[type[Mechanism]], has_public: bool
) -> list[Contestant]:
    """Lists what to plot: the `chosen` aggregators with both samplers, and then the `extra` ones.

    If none is chosen, it lists every private built-in aggregator with its usual sampler, and
    `guided` with independent votes too. `blend` is among them only if there is a public prompt,
    since it draws near that prompt's distribution.
    """
    for kind in (*chosen, *extra):
        if not kind.is_private or (kind.reduction is not Vote and kind is not Blend):
            raise SettingsError(
                f"curves draws private aggregators of votes, and blend; leave out {name_of(kind)}"
            )
    built_in = [kind for kind in AGGREGATORS.values() if kind.is_private and kind.reduction is Vote]
    others: list[type[Mechanism]] = [*extra, Blend] if has_public and not chosen else [*extra]
    found = [
        Contestant(kind, sampler)
        for kind in chosen
        for sampler in ([SCORES] if kind is Blend else SAMPLERS)
    ] or [
        *(Contestant(kind, kind.usual_sampler) for kind in built_in),
        Contestant(AGGREGATORS[VOTING_AGGREGATOR], COLD),
    ]
    found += [Contestant(kind, SCORES if kind is Blend else kind.usual_sampler) for kind in others]
    return list(dict.fromkeys(found))


@dataclass(frozen=True)
class Setup:
    contestant: Contestant
    layout: Layout
    teachers: int
    classes: int
    delta: float
    quieter: int  # divides the default noise or threshold
    epsilon: float | None  # the ε that this setup is for, or None if it serves every ε

    def settings(self, epsilon: float) -> Settings:
        usual = Settings.of(
            epsilon=epsilon,
            delta=self.delta,
            aggregator=self.contestant.kind,
            layout=self.layout,
            teachers=self.teachers,
        )
        default = usual.aggregation.calibrate(self.teachers, usual.budget().cap, self.classes)
        if isinstance(default, Blend):  # tries 1/3 to 1.7 times the default clip
            return usual.but(clip=default.clip * math.sqrt(self.quieter) / 3)
        if "sigma" in default.options and default.noise_scale:
            return usual.but(sigma=max(1e-3, default.noise_scale / self.quieter))
        if "threshold" in default.options:
            return usual.but(threshold=max(1, default.passing_count(self.classes) / self.quieter))
        return usual

    def runs_at(self, epsilon: float) -> bool:
        return self.epsilon in (None, epsilon) and bool(calibrated(self, epsilon)[1])


def setups(
    contestant: Contestant, epsilons: Sequence[float], as_sample: bool, **ensemble: Any
) -> Iterator[Setup]:
    """A built-in aggregator's noise here is the same at every ε, so one trial serves them all.

    A setup that no ε pays for is kept only `as_sample`, since a sample's attempts cost less.
    """
    kind = contestant.kind
    for quieter in QUIETER if {"sigma", "threshold", "clip"} & set(kind.options) else QUIETER[:1]:
        for epsilon in [None] if is_built_in(kind) else epsilons:
            setup = Setup(contestant, quieter=quieter, epsilon=epsilon, **ensemble)
            if setup.runs_at(epsilon or max(epsilons)):
                yield setup
            elif as_sample and contestant.can_sample and setup.runs_at(AMPLE_EPSILON):
                yield replace(setup, epsilon=AMPLE_EPSILON)


@cache
def calibrated(setup: Setup, epsilon: float) -> tuple[Mechanism, float]:
    """The mechanism, and what it may spend: hits if it is a block, and otherwise ρ."""
    settings = setup.settings(epsilon)
    cap = settings.budget().cap
    mechanism = settings.aggregation.calibrate(setup.teachers, cap, setup.classes)
    if not mechanism.tokens:
        return mechanism, 0
    return mechanism, mechanism.hits if isinstance(mechanism, Block) else cap.rho


# One attempt's answer, and what it cost in the units of `calibrated`.
Attempt = Callable[[Any, Step], tuple[Answer, float]]


class _Refilled:
    """An aggregator that is given a new budget whenever it has spent one."""

    def __init__(self, mechanism: Mechanism, cap: Cost, noise: Noise) -> None:
        self._mechanism, self._cap, self._noise = mechanism, cap, noise
        self._refill()

    def _refill(self) -> None:
        self._meter = Meter(self._cap)
        self._session = self._mechanism.open(self._meter, self._noise)

    def __call__(self, result: Any, step: Step) -> tuple[Answer, float]:
        try:
            answer = self._session.release(result, step)
        except BudgetExhausted:
            self._refill()
            answer = self._session.release(result, step)
        return answer, self._meter.read_and_reset()


@dataclass
class Trial:
    """One setup's attempts. Each list has an array for each prefix, with a value for each draw."""

    setup: Setup
    draws: int
    answers: list[NDArray[np.int64]] = field(default_factory=list)  # NO_VOTE for a failure
    decided: list[NDArray[np.bool_]] = field(default_factory=list)  # teachers chose, and not noise
    spent: list[Floats] = field(default_factory=list)


def _attempt_of(setup: Setup, epsilon: float, noise: Noise) -> Attempt:
    mechanism, _ = calibrated(setup, epsilon)
    if not isinstance(mechanism, Block):
        return _Refilled(mechanism, setup.settings(epsilon).budget().cap, noise)
    # A block of one hit halts at every hit, which shows where they fall.
    block = replace(mechanism, hits=1)
    return lambda histogram, step: block.attempts(noise)(histogram)


def run_trials(
    trials: Sequence[Trial],
    draws: Draws,
    log_public: Floats,
    epsilon: float,
    noise: Noise,
    on_draw: Callable[[], None],
) -> None:
    """Adds one prefix's attempts to every trial. One that serves every ε runs at `epsilon`."""
    at = [(trial.setup, trial.setup.epsilon or epsilon) for trial in trials]
    attempts = [(_attempt_of(*pair, noise), calibrated(*pair)[0]) for pair in at]
    for trial in trials:
        trial.answers.append(np.empty(trial.draws, dtype=np.int64))
        trial.decided.append(np.empty(trial.draws, dtype=bool))
        trial.spent.append(np.empty(trial.draws))
    for draw in range(len(next(iter(draws.votes.values())))):
        prior, histograms = log_public + draws.gumbel(draw), {}
        step = Step(prior=prior, log_public=log_public)
        for trial, (attempt, mechanism) in zip(trials, attempts, strict=True):
            if draw >= trial.draws:
                continue
            sampler, teachers = key = trial.setup.contestant.sampler, trial.setup.teachers
            if isinstance(mechanism, Blend):
                (token, _, _), spent = attempt(draws.score_sum(mechanism.clip, teachers), step)
                is_decided = True  # every draw follows the teachers, as far as the clip lets it
            else:
                if key not in histograms:
                    votes = draws.votes[sampler][draw, :teachers].astype(np.int64)
                    histograms[key] = Histogram.of(votes, len(prior))
                (token, has_signal, _), spent = attempt(histograms[key], step)
                count = 0 if token is None else histograms[key].counts[token]
                is_decided = has_signal and count > mechanism.noise_scale
            trial.answers[-1][draw] = NO_VOTE if token is None else token
            trial.decided[-1][draw] = is_decided
            trial.spent[-1][draw] = spent
        on_draw()
