"""Attacks on an aggregator, by neighbouring histograms.

A trial opens the real aggregator and feeds it one histogram until its budget is spent. Its score is
how often the target token came out, less how often anything else did.
"""

import bisect
import math
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from hotpate.accounting.cost import Cost
from hotpate.accounting.errors import BudgetExhausted
from hotpate.config.settings import Settings
from hotpate.errors import SettingsError
from hotpate.mechanisms.aggregators.gaussian import Gaussian
from hotpate.mechanisms.aggregators.guided import MOST_ATTEMPTS_PER_VOTE
from hotpate.mechanisms.aggregators.targeted import Block, Sparse
from hotpate.mechanisms.noise import Noise
from hotpate.mechanisms.protocol import Mechanism, Session, Step
from hotpate.mechanisms.registry import parameters_of
from hotpate.teachers.backends.reductions import NO_VOTE, Histogram, Vote
from hotpate.teachers.prompts.partition import Layout
from hotpate.tools.audit.experiment import Attack, Pair
from hotpate.tools.audit.faults import FREE_REPEATS, PRICED_AS_SOLO, FreeRepeats
from hotpate.tools.meter import Meter

CLASSES = 3
TARGET, RIVAL = 0, 1
SINGLE_STEP_TRIALS, BLOCK_TRIALS, REPEAT_TRIALS = 100_000, 1000, 5000
_BLOCK_HITS = 30
_ATTEMPTS_PER_HIT = 6
_MOST_ATTEMPTS = _BLOCK_HITS * _ATTEMPTS_PER_HIT  # also ends an aggregator that never charges
_PAID_REPEATS = 2

Start = tuple[int, int]  # the target's votes and its rival's


def attack_votes(settings: Settings, fault: str | None, noise: Noise) -> Attack:
    """Spends the whole budget on few attempts, so that a fault shows in the fewest calls."""
    cap = settings.budget().cap
    if issubclass(settings.aggregation.aggregator, Block):
        mechanism = _block(settings, fault, _BLOCK_HITS)
        starts, trials = _near_decisions(mechanism, (0, -1)), BLOCK_TRIALS
    else:
        mechanism = calibrated(settings, fault, teachers=1, attempts=1)
        mechanism = _exposed(mechanism, teachers=max(1, math.ceil(8 * mechanism.noise_scale)))
        starts, trials = _near_decisions(mechanism, (0, -0.5, -2)), SINGLE_STEP_TRIALS
    # With individual charging, attempts go on after the teachers have used up their hits. A trial
    # stops at that point, since the later failures would blur how soon it was reached.
    enough = mechanism.hits if isinstance(mechanism, Sparse) else math.inf

    def trial(histogram: Histogram) -> int:
        return _score(mechanism.open(Meter(cap), noise), histogram, Step(), enough)

    pairs = _pairs(trial, starts, settings.aggregation.layout)
    return Attack(pairs, trials, parameters_of(mechanism))


def attack_one_attempt(
    settings: Settings, fault: str | None, noise: Noise
) -> tuple[float, list[Pair]]:
    """Returns the ε₀ that a block's price assumes for one attempt, and trials that measure it.

    A block's price is a loose worst case, which can hide a fault, but ε₀ is tight. The block has
    one hit, since that gives the largest ε₀, which takes the fewest trials to measure.
    """
    block: Block = _block(settings, fault, hits=1)

    def trial(histogram: Histogram) -> int:
        answer, _ = block.attempts(noise)(histogram)
        return int(answer.token == TARGET)

    passing = round(block.passing_count(CLASSES))
    starts = [(passing - 1, 0), (passing - 1, passing - 1)]
    return block.epsilon0, _pairs(trial, starts, settings.aggregation.layout)


def attack_repeats(settings: Settings, fault: str | None, noise: Noise) -> Attack:
    """Attacks repeated votes on a tie. With one declared teacher, no winner ever seems clear."""
    if not settings.aggregation.aggregator.uses_spare_attempts:
        raise SettingsError(f"{settings.aggregation.name} does not repeat its votes; guided does")
    cap = settings.budget().cap
    mechanism = calibrated(settings, fault, teachers=1, attempts=_PAID_REPEATS)
    if fault == FREE_REPEATS and not isinstance(mechanism, Gaussian):
        raise SettingsError(f"the fault {fault} needs --aggregator guided")
    opened = partial(FreeRepeats, mechanism) if fault == FREE_REPEATS else mechanism.open
    step = Step(spare_attempts=MOST_ATTEMPTS_PER_VOTE - 1, has_teachers=True)

    def trial(histogram: Histogram) -> int:
        return _score(opened(Meter(cap), noise), histogram, step)

    tie = round(6 * mechanism.noise_scale)
    pairs = _pairs(trial, [(tie, tie)], settings.aggregation.layout)
    return Attack(pairs, REPEAT_TRIALS, parameters_of(mechanism))


def calibrated(
    settings: Settings, fault: str | None, teachers: int, attempts: int, cap: Cost | None = None
) -> Any:
    """The real aggregator, set to spend `cap`, or else the whole budget, on so many `attempts`."""
    options = settings.aggregation
    if options.aggregator.reduction is not Vote or "max_attempts" not in options.aggregator.options:
        raise SettingsError("this attack needs an aggregator of votes that takes --max-attempts")
    if fault == PRICED_AS_SOLO:
        options = replace(options, layout="solo")
    options = replace(options, max_attempts=attempts)
    return options.calibrate(teachers, cap or settings.budget().cap, CLASSES)


def _block(settings: Settings, fault: str | None, hits: int) -> Any:
    block = partial(calibrated, settings, fault, attempts=_MOST_ATTEMPTS)
    teachers = bisect.bisect_left(range(10**7), hits, key=lambda m: block(m).hits)
    return _exposed(block(teachers), teachers=1)


def _exposed(mechanism: Any, teachers: int) -> Any:
    """Makes a mechanism easy to attack, by changing only parameters that do not affect its cost.

    With a low threshold and few declared teachers, even a token without votes can come out.
    """
    mechanism = replace(mechanism, teachers=teachers)
    if not mechanism.attempt_limit:
        raise SettingsError("at this ε there is no attempt to audit; raise it")
    if "threshold" in vars(mechanism):
        mechanism = replace(mechanism, threshold=1.5 * mechanism.noise_scale)
    return mechanism


def _near_decisions(mechanism: Mechanism, offsets: Iterable[float]) -> list[Start]:
    """Counts at which one vote matters most: none, near the threshold, and near a tie."""
    passing, scale = mechanism.passing_count(CLASSES), mechanism.noise_scale
    rival = round(passing + 6 * scale)
    starts = [(0, 0)]
    for offset in offsets:
        starts.append((max(0, round(passing + offset * scale)), 0))
        starts.append((round(rival + offset * scale), rival))
    return starts


def _pairs(
    trial: Callable[[Histogram], int], starts: Iterable[Start], layout: Layout
) -> list[Pair]:
    """Neighbours: one more unit adds a vote for the target, or moves one to it if pooled."""

    def with_vote(start: Start, vote: int) -> partial[int]:
        votes = np.append(np.repeat([TARGET, RIVAL], start), vote)
        return partial(trial, Histogram.of(votes, CLASSES))

    without = RIVAL if layout == "pooled" else NO_VOTE
    return [(with_vote(start, without), with_vote(start, TARGET)) for start in starts]


def _score(session: Session, histogram: Histogram, step: Step, enough: float = math.inf) -> int:
    targets = others = 0
    with suppress(BudgetExhausted):
        while targets + others < _MOST_ATTEMPTS and targets < enough:
            is_target = session.release(histogram, step).token == TARGET
            targets, others = targets + is_target, others + (not is_target)
    return targets - others
