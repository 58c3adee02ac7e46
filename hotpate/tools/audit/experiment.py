"""Measures how well a score on a mechanism's output tells two neighbouring inputs apart.

A pilot picks the pair of inputs and the cut in the score that tell them apart best. Fresh trials
then measure that one event, so the choice does not bias the bound.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hotpate.tools.audit.bounds import separated

_TRIALS_PER_PILOT = 5

Trial = Callable[[], int]  # runs a mechanism on one input with fresh noise, and scores its output
Pair = tuple[Trial, Trial]  # on neighbouring inputs
Least = Callable[[float, float], float]  # the least ε or ρ, from an event's two probabilities
Scores = NDArray[np.int64]


@dataclass(frozen=True)
class _Event:
    """The event score ≥ `cut` if `above`, and otherwise score < `cut`."""

    cut: int
    above: bool

    def count(self, scores: Scores) -> int:
        return int(((scores >= self.cut) == self.above).sum())


class Experiment:
    def __init__(self, pairs: Iterable[Pair], trials: int) -> None:
        self._pairs, self._trials = list(pairs), trials
        self._pilots = [_run(pair, max(1, trials // _TRIALS_PER_PILOT)) for pair in self._pairs]
        self._fresh: dict[int, list[Scores]] = {}

    def bound(self, least: Least, confidence: float) -> float:
        index, likelier, event = self._most_telling(least)
        if index not in self._fresh:
            self._fresh[index] = _run(self._pairs[index], self._trials)
        often, seldom = (event.count(self._fresh[index][side]) for side in (likelier, 1 - likelier))
        return least(*separated(often, seldom, self._trials, confidence))

    def _most_telling(self, least: Least) -> tuple[int, int, _Event]:
        """The pair, the side on which the event is likelier, and the event."""

        def promise(choice: tuple[int, int, _Event]) -> float:
            index, likelier, event = choice
            pilot = self._pilots[index]
            often, seldom = (event.count(pilot[side]) for side in (likelier, 1 - likelier))
            trials = len(pilot[0])
            # The small second term breaks ties among events whose bound in the pilot is 0.
            return least(*separated(often, seldom, trials, 0.9)) + 1e-6 * (often - seldom) / trials

        choices = (
            (index, likelier, _Event(cut, above))
            for index, pilot in enumerate(self._pilots)
            for cut in np.unique(np.concatenate(pilot)).tolist()
            for above in (True, False)
            for likelier in (0, 1)
        )
        return max(choices, key=promise)


def _run(pair: Pair, count: int) -> list[Scores]:
    return [np.array([trial() for _ in range(count)]) for trial in pair]


@dataclass(frozen=True)
class Attack:
    """Pairs of trials that each spend a whole budget, and the attacked mechanism's parameters."""

    pairs: list[Pair]
    usual_trials: int
    parameters: dict[str, object]
