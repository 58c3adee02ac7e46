"""How many tokens each aggregator gives at each ε, and how closely they follow the teachers."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hotpate.accounting.budget import Budget
from hotpate.mechanisms.aggregators.targeted import Block
from hotpate.mechanisms.noise import Noise
from hotpate.teachers.backends.reductions import NO_VOTE, Floats
from hotpate.tools.curves.draws import HOT, Draws
from hotpate.tools.curves.ensemble import Ensemble
from hotpate.tools.curves.points import DISJOINT, SAMPLED, Estimate, Point, around
from hotpate.tools.curves.population import SMALLEST_SAMPLE, best_sampling, sampled_tokens
from hotpate.tools.curves.trials import (
    AMPLE_EPSILON,
    Contestant,
    Trial,
    calibrated,
    run_trials,
    setups,
)

_SMALLER_BY = (16, 8, 4, 2)  # divisors of the cohort, for the curve over its size
_DRAWS_FOR_SMALLER = 250  # over all prefixes
_RESAMPLES = 200

Texts = NDArray[np.int64]  # [prefixes, draws]


def papers_estimate(teachers: int, epsilon: float, delta: float) -> float:
    """The Hot PATE paper's estimate of tokens, scaled by ε² from ε = 1. It is not a bound."""
    return 0.005 * (teachers * epsilon) ** 2 / (2 * math.log(1 / delta))


class Budgets:
    """The curves over ε. Call `add` with each prefix's draws, and then read `points`."""

    def __init__(
        self,
        ensemble: Ensemble,
        draws: int,
        epsilons: Sequence[float],
        delta: float,
        length: int,
        seed: int,
        contestants: Sequence[Contestant],
    ) -> None:
        self._ensemble, self._epsilons, self._delta, self._length = (
            ensemble,
            epsilons,
            delta,
            length,
        )
        self._contestants = contestants
        self._rng, self._noise = np.random.default_rng(seed), Noise(seed)
        self.epsilon_for_sizes = min(epsilons, key=lambda epsilon: abs(math.log(epsilon)))
        self._means: list[Floats] = []
        self._public_votes: list[list[int]] = []
        self._exact_votes: list[list[int]] = []
        everyone = ensemble.teachers
        self._sizes = [*sorted({everyone // by for by in _SMALLER_BY} - {0}), everyone]
        least = min(SMALLEST_SAMPLE, everyone) if ensemble.population else math.inf
        self._sample_sizes = [size for size in self._sizes if size >= least]
        few = min(draws, max(20, _DRAWS_FOR_SMALLER // len(ensemble.prefixes)))
        self._trials = [
            Trial(setup, draws if size == everyone else few)
            for contestant in contestants
            for size in self._sizes
            for setup in setups(
                contestant,
                epsilons if size in (everyone, *self._sample_sizes) else [self.epsilon_for_sizes],
                as_sample=size in self._sample_sizes,
                layout=ensemble.layout,
                teachers=size,
                classes=ensemble.classes,
                delta=delta,
            )
        ]

    def add(self, prefix: int, draws: Draws, on_draw: Callable[[], None]) -> None:
        with np.errstate(divide="ignore"):
            log_public, log_mean = np.log(self._ensemble.public_at(prefix)), np.log(draws.mean)
        pairs = [
            (int((log_public + gumbel).argmax()), int((log_mean + gumbel).argmax()))
            for gumbel in map(draws.gumbel, range(len(draws.votes[HOT])))
        ]
        self._means.append(draws.mean)
        self._public_votes.append([public for public, _ in pairs])
        self._exact_votes.append([exact for _, exact in pairs])
        run_trials(self._trials, draws, log_public, max(self._epsilons), self._noise, on_draw)

    def points(self) -> Iterator[Point]:
        rungs = defaultdict(list)
        for trial in self._trials:
            rungs[trial.setup.contestant, trial.setup.teachers].append(trial)
        everyone, public = self._sizes[-1], np.array(self._public_votes)
        for line, texts in (("public", public), ("exact", np.array(self._exact_votes))):
            yield from self._fidelity_points(texts, line)
        for size in self._sizes:
            for epsilon in self._epsilons if size == everyone else [self.epsilon_for_sizes]:
                for contestant in self._contestants:
                    name, sampler = contestant.name, contestant.sampler
                    able = [t for t in rungs[contestant, size] if t.setup.runs_at(epsilon)]
                    place = {"epsilon": epsilon, "aggregator": name, "teachers": size}
                    yield self._most_tokens(able, sampler, **place)
                    if size == everyone:
                        yield from self._truest_text(able, sampler, **place)
            paper = papers_estimate(size, self.epsilon_for_sizes, self._delta)
            yield Point(
                "paper", "tokens", around(paper, 0), None, self.epsilon_for_sizes, None, size
            )
        if population := self._ensemble.population:
            for contestant in self._contestants:
                trials = [t for size in self._sample_sizes for t in rungs[contestant, size]]
                for epsilon in self._epsilons:
                    yield self._in_disjoint_cohorts(trials, contestant, epsilon, population)
                    if contestant.can_sample:
                        yield self._in_samples(trials, contestant, epsilon, population)

    def _most_tokens(self, trials: Sequence[Trial], sampler: str, **place: Any) -> Point:
        if not trials:
            return Point(sampler, "tokens", around(0, 0), **place)
        ways = [(trial, partial(_tokens, trial, place["epsilon"])) for trial in trials]
        best, estimate = self._best(ways)
        noise = calibrated(trials[best].setup, place["epsilon"])[0].noise_scale
        return Point(sampler, "tokens", estimate, noise=noise, **place)

    def _in_disjoint_cohorts(
        self, trials: Sequence[Trial], contestant: Contestant, epsilon: float, population: int
    ) -> Point:
        point = Point(contestant.sampler, DISJOINT, around(0, 0), None, epsilon, contestant.name)
        if not (able := [trial for trial in trials if trial.setup.runs_at(epsilon)]):
            return point

        def tokens(trial: Trial, draws: Any) -> float:
            return population // trial.setup.teachers * _tokens(trial, epsilon, draws)

        best, estimate = self._best([(trial, partial(tokens, trial)) for trial in able])
        setup = able[best].setup
        noise = calibrated(setup, epsilon)[0].noise_scale
        return replace(point, estimate=estimate, teachers=setup.teachers, noise=noise)

    def _in_samples(
        self, trials: Sequence[Trial], contestant: Contestant, epsilon: float, population: int
    ) -> Point:
        point = Point(contestant.sampler, SAMPLED, around(0, 0), None, epsilon, contestant.name)
        if not trials:
            return point
        budget = Budget.of(epsilon, self._delta)
        samplings = [best_sampling(trial, population, budget) for trial in trials]
        best, estimate = self._best(
            [(t, partial(sampled_tokens, t, s)) for t, s in zip(trials, samplings, strict=True)]
        )
        setup, cap = trials[best].setup, samplings[best].block_rho
        noise = calibrated(setup, AMPLE_EPSILON)[0].noise_scale
        return replace(
            point, estimate=estimate, teachers=setup.teachers, noise=noise, block_rho=cap
        )

    def _best(self, ways: Sequence[tuple[Trial, Callable[[Any], float]]]) -> tuple[int, Estimate]:
        """Which way buys the most tokens, and how many. Each counts them from some of its draws."""
        values = [tokens(slice(None)) for _, tokens in ways]
        best = int(np.argmax(values))
        (trial, tokens), value = ways[best], values[best]
        picks = self._rng.integers(trial.draws, size=(_RESAMPLES, trial.draws))
        low, high = np.quantile(list(map(tokens, picks)), [0.025, 0.975])
        return best, Estimate(value, min(low, value), max(high, value))

    def _truest_text(self, trials: Sequence[Trial], sampler: str, **place: Any) -> Iterator[Point]:
        public, epsilon = np.array(self._public_votes), place["epsilon"]
        options: list[tuple[Texts, float | None]] = [
            (
                _written(t, epsilon, self._length, public),
                calibrated(t.setup, epsilon)[0].noise_scale,
            )
            for t in trials
        ]
        texts, noise = min(options or [(public, None)], key=lambda o: self._fidelity(o[0])[0])
        return self._fidelity_points(texts, sampler, noise=noise, **place)

    def _fidelity(self, texts: Texts) -> tuple[float, float]:
        """The mean distance from the teachers' mean in total variation, and the mean entropy."""
        distance = entropy = 0.0
        for tokens, mean in zip(texts, self._means, strict=True):
            seen, counts = np.unique(tokens, return_counts=True)
            shares = counts / len(tokens)
            distance += np.maximum(shares - mean[seen], 0).sum()
            entropy -= (shares * np.log(shares)).sum()
        return distance / len(texts), entropy / len(texts)

    def _fidelity_points(self, texts: Texts, sampler: str, **place: Any) -> Iterator[Point]:
        distance, entropy = self._fidelity(texts)
        picks = self._rng.integers(texts.shape[1], size=(_RESAMPLES // 4, texts.shape[1]))
        errors = np.std([self._fidelity(texts[:, pick]) for pick in picks], axis=0)
        yield Point(sampler, "distance", around(distance, errors[0], most=1), **place)
        # Few draws understate any entropy, so compare with as many draws from the exact mean.
        if whole := self._fidelity(np.array(self._exact_votes))[1]:
            yield Point(
                sampler, "entropy_kept", around(entropy / whole, errors[1] / whole), **place
            )


def _attempts(trial: Trial, epsilon: float, draws: Any) -> float:
    """How many attempts the budget pays for, at their mean cost."""
    mechanism, allowance = calibrated(trial.setup, epsilon)
    spent = np.array(trial.spent)[:, draws]
    # A cost of 0 would mean unlimited attempts. So a block with no hit in these draws counts as
    # having one, and any other mechanism that charged nothing as having spent its whole budget.
    total = max(1, spent.sum()) if isinstance(mechanism, Block) else spent.sum()
    return float(min(mechanism.attempt_limit, allowance * spent.size / (total or allowance)))


def _tokens(trial: Trial, epsilon: float, draws: Any) -> float:
    return _attempts(trial, epsilon, draws) * float(np.array(trial.decided)[:, draws].mean())


def _written(trial: Trial, epsilon: float, length: int, public: Texts) -> Texts:
    """The tokens of a text of `length`, written as `generate` would while the budget lasts.

    A failed attempt is retried on the following draws. The public prompt fills in the rest.
    """
    answers = np.array(trial.answers)
    texts, tries = answers.copy(), np.ones(answers.shape)
    for retry in range(1, trial.setup.settings(epsilon).aggregation.retries + 1):
        failed = texts == NO_VOTE
        tries += failed
        texts[failed] = np.roll(answers, -retry, axis=1)[failed]
    paid_for = _attempts(trial, epsilon, slice(None)) / tries.mean() / length
    is_written = (texts != NO_VOTE) & (np.arange(trial.draws) < paid_for * trial.draws)
    return np.where(is_written, texts, public)
