"""An empirical lower bound on an aggregator's ε, from neighbouring histograms.

A trial opens the real aggregator and feeds it one histogram until its budget is spent. Its score is
how often the target token came out, less how often anything else did. A pilot picks the pair of
histograms and the cut in the score that tell them apart best. Fresh trials then measure that one
event, so the choice does not bias the bound.
"""

import bisect
import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..accounting.budget import Budget
from ..accounting.cost import Cost
from ..accounting.ledger import BudgetExhausted
from ..aggregators import MECHANISMS
from ..aggregators.base import Ballot, Mechanism
from ..aggregators.targeted import Block
from ..errors import SettingsError
from ..noise import Noise
from ..settings import Settings
from ..teachers.backends.base import NO_VOTE
from ..teachers.partition import Layout
from .bounds import least_epsilon, least_rho, separated
from .faults import FAULTS, PRICED_AS_SOLO, AuditNoise

CLASSES = 3
TARGET, RIVAL = 0, 1
SINGLE_STEP_TRIALS, BLOCK_TRIALS = 100_000, 2000
_BLOCK_HITS = 30
_ATTEMPTS_PER_HIT = 6
_TRIALS_PER_PILOT = 5

Scores = NDArray[np.int64]


class _Meter:
    """Enforces a budget as a ledger would, without a database for every trial."""

    def __init__(self, cap: Cost) -> None:
        self._cap, self._spent = cap, Cost()

    def charge(self, cost: Cost, leaving_room_for: Cost | None = None) -> None:
        spent = self._spent + cost
        if not (spent + leaving_room_for if leaving_room_for else spent).within(self._cap):
            raise BudgetExhausted
        self._spent = spent


@dataclass(frozen=True)
class _Event:
    """A score of `cut` or more or, if not `above`, of less."""

    cut: int
    above: bool

    def count(self, scores: Scores) -> int:
        return int(((scores >= self.cut) == self.above).sum())


def audit_mechanism(
    settings: Settings, trials: int | None, confidence: float, fault: str | None
) -> dict[str, Any]:
    if math.isinf(settings.epsilon) or not MECHANISMS[settings.aggregator].is_private:
        raise SettingsError("a run without privacy makes no claim to audit; give a finite ε")
    if fault == PRICED_AS_SOLO and settings.layout != "pooled":
        raise SettingsError(f"the fault {fault} needs --layout pooled")
    budget = settings.budget()
    priced = replace(settings, layout="solo") if fault == PRICED_AS_SOLO else settings
    mechanism: Mechanism = _concentrated(priced, budget)
    if not mechanism.attempt_limit:
        raise SettingsError(f"at ε = {budget.epsilon:g} there is no attempt to audit; raise it")
    is_block = isinstance(mechanism, Block)
    trials = trials or (BLOCK_TRIALS if is_block else SINGLE_STEP_TRIALS)
    noise = (FAULTS[fault] if fault else AuditNoise)(settings.insecure_noise_seed)

    def scores(ballot: Ballot, count: int) -> Scores:
        return np.array([_trial(mechanism, budget.cap, noise, ballot) for _ in range(count)])

    pairs = list(_neighbours(mechanism, settings.layout, (0, -1) if is_block else (0, -0.5, -2)))
    pilots = [[scores(one, max(1, trials // _TRIALS_PER_PILOT)) for one in pair] for pair in pairs]

    def bound(least: Callable[[float, float], float]) -> float:
        """Each of the two bounds takes half of the risk, so that both hold together."""
        index, likelier, event = _most_telling(pilots, least)
        if index not in fresh:
            fresh[index] = [scores(ballot, trials) for ballot in pairs[index]]
        often, seldom = (event.count(fresh[index][side]) for side in (likelier, 1 - likelier))
        return least(*separated(often, seldom, trials, (1 + confidence) / 2))

    fresh: dict[int, list[Scores]] = {}
    epsilon = bound(lambda low, high: least_epsilon(low, high, budget.delta))
    rho = bound(lambda low, high: least_rho(low, high, budget.cap.delta_extra))
    return {
        "aggregator": settings.aggregator,
        "layout": settings.layout,
        "fault": fault,
        "trials": trials,
        "confidence": confidence,
        "epsilon": budget.epsilon,
        "delta": budget.delta,
        "epsilon_lower_bound": epsilon,
        "rho": budget.cap.rho,
        "rho_lower_bound": rho,
        "claim_refuted": epsilon > budget.epsilon or rho > budget.cap.rho,
        "mechanism": asdict(mechanism),
    }


def _concentrated(settings: Settings, budget: Budget) -> Any:
    """The whole budget on few attempts, where a fault shows most in the fewest calls.

    Neither the threshold nor the stated number of teachers affects the cost, so both are set low
    enough that a token without votes can come out and nothing else hides the target.
    """

    def calibrated(teachers: int, attempts: int) -> Any:
        return replace(settings, max_attempts=attempts).mechanism(teachers, budget.cap, CLASSES)

    if issubclass(MECHANISMS[settings.aggregator], Block):
        block = partial(calibrated, attempts=_BLOCK_HITS * _ATTEMPTS_PER_HIT)
        teachers = bisect.bisect_left(range(10**7), _BLOCK_HITS, key=lambda m: block(m).hits)
        mechanism = replace(block(teachers), teachers=1)
    else:
        mechanism = calibrated(1, 1)
        mechanism = replace(mechanism, teachers=math.ceil(8 * mechanism.noise_scale))
    if hasattr(mechanism, "threshold"):
        mechanism = replace(mechanism, threshold=1.5 * mechanism.noise_scale)
    return mechanism


def _neighbours(
    mechanism: Mechanism, layout: Layout, offsets: tuple[float, ...]
) -> Iterator[tuple[Ballot, Ballot]]:
    """The target near its threshold, near a tie, and without votes; then with one vote more."""
    passing, scale = mechanism.passing_count(CLASSES), mechanism.noise_scale
    rival = round(passing + 6 * scale)
    starts = [(0, 0)]
    for offset in offsets:
        starts.append((max(0, round(passing + offset * scale)), 0))
        starts.append((round(rival + offset * scale), rival))
    for target_votes, rival_votes in starts:
        others = np.repeat([TARGET, RIVAL], [target_votes, rival_votes])
        absent, present = (
            Ballot.of(np.append(others, vote), CLASSES)
            for vote in (RIVAL if layout == "pooled" else NO_VOTE, TARGET)
        )
        yield absent, present


def _trial(mechanism: Mechanism, cap: Cost, noise: Noise, ballot: Ballot) -> int:
    aggregate, score = mechanism.open(_Meter(cap), noise), 0
    with suppress(BudgetExhausted):
        while True:
            score += 1 if aggregate(ballot).token == TARGET else -1
    return score


def _most_telling(
    pilots: list[list[Scores]], least: Callable[[float, float], float]
) -> tuple[int, int, _Event]:
    """The pair, the side on which the event is likelier, and the event."""

    def promise(choice: tuple[int, int, _Event]) -> float:
        index, likelier, event = choice
        often, seldom = (event.count(pilots[index][side]) for side in (likelier, 1 - likelier))
        trials = len(pilots[index][0])
        # The small second term ranks events of which the pilot alone proves nothing.
        return least(*separated(often, seldom, trials, 0.9)) + 1e-6 * (often - seldom) / trials

    choices = (
        (index, likelier, _Event(cut, above))
        for index, pair in enumerate(pilots)
        for cut in np.unique(np.concatenate(pair)).tolist()
        for above in (True, False)
        for likelier in (0, 1)
    )
    return max(choices, key=promise)
