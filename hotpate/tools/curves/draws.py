"""Many draws of an ensemble's votes at one prefix, hot and cold, with no approximation."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
from numpy.typing import NDArray

from hotpate.mechanisms.aggregators.blend import LIFT
from hotpate.mechanisms.sampling import shared_gumbel
from hotpate.teachers.backends.reductions import Floats, ScoreSum, Votes
from hotpate.tools.curves.ensemble import Ensemble

HOT, COLD = SAMPLERS = ("coordinated", "independent")
SCORES = "scores"  # in place of a sampler, for an aggregator that takes no votes
_WEIGHTS_AT_ONCE = 50_000_000  # 200 MB, held twice


class SharedDraws:
    """Finds argmax_j p_j·w_j for one teacher's p and many vectors w = exp(g), exactly.

    Only the teacher's likeliest tokens and each draw's heaviest ones are tried. Any other token
    scores at most the least of those probabilities times the least of those weights. The few
    draws in which that could win are done in full.
    """

    def __init__(self, weights: Floats) -> None:
        classes = weights.shape[1]
        self._depth = min(classes, math.ceil(1.25 * math.sqrt(classes)))
        self._by_draw, self._by_token = weights, np.ascontiguousarray(weights.T)
        self._heavy = np.array([self._top(row) for row in weights])
        self._heavy_weights = np.take_along_axis(weights, self._heavy, axis=1)
        self._least_weight = self._heavy_weights.min(axis=1)

    def _top(self, values: Floats) -> NDArray[np.intp]:
        # Partitioning is slow on many equal values, such as the zeros of a sparse distribution.
        support = np.flatnonzero(values)
        if len(support) <= self._depth:
            return support
        return support[np.argpartition(values[support], -self._depth)[-self._depth :]]

    def votes(self, probs: Floats) -> Votes:
        likely, draws = self._top(probs), np.arange(len(self._by_draw))
        by_likely = self._by_token[likely] * probs[likely, None]
        heavy = probs.take(self._heavy) * self._heavy_weights
        likely_at, heavy_at = by_likely.argmax(axis=0), heavy.argmax(axis=1)
        likely_best, heavy_best = by_likely[likely_at, draws], heavy[draws, heavy_at]
        votes: Votes = np.where(
            likely_best >= heavy_best, likely[likely_at], self._heavy[draws, heavy_at]
        )
        if len(likely) == self._depth:
            others = probs[likely].min() * self._least_weight
            for draw in np.flatnonzero(np.maximum(likely_best, heavy_best) < others):
                votes[draw] = (probs * self._by_draw[draw]).argmax()
        return votes


@dataclass(frozen=True)
class Draws:
    """All the simulated votes at one prefix."""

    votes: dict[str, NDArray[np.int32]]  # for each sampler, [draws, teachers]
    mean: Floats  # of the teachers' distributions
    gumbel: Callable[[int], Floats]  # the shared vector of a draw
    score_sum: Callable[[float, int], ScoreSum]  # takes a clip and a number of teachers


def passes(classes: int, draws: int, weights_at_once: int = _WEIGHTS_AT_ONCE) -> list[range]:
    """The draws in blocks that fit in memory. Each block reads the teachers once."""
    step = max(1, weights_at_once // classes)
    return [range(first, min(draws, first + step)) for first in range(0, draws, step)]


def draw_votes(
    ensemble: Ensemble,
    prefix: int,
    draws: int,
    seed: int,
    on_teacher: Callable[[], None],
    weights_at_once: int = _WEIGHTS_AT_ONCE,
) -> Draws:
    classes, rng = ensemble.classes, np.random.default_rng([seed, prefix])

    def gumbel(draw: int) -> Floats:
        return shared_gumbel(seed, prefix, draw, classes)

    votes = {name: np.empty((ensemble.teachers, draws), dtype=np.int32) for name in SAMPLERS}
    total = np.zeros(classes)
    for block in passes(classes, draws, weights_at_once):
        shared = SharedDraws(np.array([np.exp(gumbel(draw), dtype=np.float32) for draw in block]))
        columns = slice(block.start, block.stop)
        for teacher, probs in enumerate(ensemble.rows(prefix)):
            votes[HOT][teacher, columns] = shared.votes(probs)
            cumulative = probs.cumsum(dtype=np.float64)
            points = rng.random(len(block)) * cumulative[-1]
            votes[COLD][teacher, columns] = cumulative.searchsorted(points, side="right")
            total += probs
            on_teacher()
    # In a random order, the same at every prefix, the first m teachers are a fair smaller cohort.
    order = np.random.default_rng(seed).permutation(ensemble.teachers)
    by_draw = {name: np.ascontiguousarray(drawn[order].T) for name, drawn in votes.items()}
    return Draws(
        by_draw, total / total.sum(), gumbel, cache(partial(_sum, ensemble, prefix, order))
    )


def _sum(
    ensemble: Ensemble, prefix: int, order: NDArray[np.int64], clip: float, size: int
) -> ScoreSum:
    """The clipped scores of `size` teachers, summed. Temperature and guidance are already in."""
    members, total = set(order[:size].tolist()), np.zeros(ensemble.classes)
    with np.errstate(divide="ignore", invalid="ignore"):
        log_public = np.log(ensemble.public_at(prefix))
        for teacher, probs in enumerate(ensemble.rows(prefix)):
            if teacher in members:
                total += np.nan_to_num(np.log(probs) - log_public - LIFT * clip).clip(-clip, clip)
    return ScoreSum(total, clip)
