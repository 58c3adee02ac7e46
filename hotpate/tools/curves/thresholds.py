"""What exact histograms let through at a threshold of T votes."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hotpate.tools.curves.points import Point, around, mean_of, share_of

BEST_OF = 10
_SHARES = (0.025, 0.05, 0.1, 0.15, 0.2, 0.25, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1)


def usual_thresholds(teachers: int) -> list[int]:
    small = np.geomspace(1, max(1, teachers / 50), 14)
    return sorted({max(1, round(count)) for count in (*small, *(teachers * np.array(_SHARES)))})


class Histograms:
    """One sampler's draws at one prefix, reduced to what the curves need."""

    def __init__(self, votes: NDArray[np.int32], classes: int, thresholds: Sequence[int]) -> None:
        draws, teachers = votes.shape
        self._limits = np.array(thresholds)
        self.coverage = np.empty((len(thresholds), draws))
        self.top, self.margin = np.empty((2, draws), dtype=np.int64)
        # For each token: its two highest counts, and the draw that gave the highest.
        self.highest, self._second, self._where = np.zeros((3, classes), dtype=np.int64)
        for draw, row in enumerate(votes):
            tokens, counts = np.unique(row, return_counts=True)
            ordered = np.concatenate([[0], np.sort(counts)])
            below = ordered.cumsum()[ordered.searchsorted(self._limits) - 1]
            self.coverage[:, draw] = 1 - below / teachers
            self.top[draw], self.margin[draw] = ordered[-1], ordered[-1] - ordered[-2]
            before = self.highest[tokens]
            self._second[tokens] = np.maximum(self._second[tokens], np.minimum(before, counts))
            self._where[tokens[counts > before]] = draw
            self.highest[tokens] = np.maximum(before, counts)

    @property
    def best(self) -> NDArray[np.int64]:
        """The top count of each group of `BEST_OF` draws."""
        whole = len(self.top) // BEST_OF * BEST_OF
        best: NDArray[np.int64] = self.top[:whole].reshape(-1, BEST_OF).max(axis=1)
        return best

    def support_variance(self, threshold: int) -> int:
        """An Efron–Stein bound on the support's variance, from tokens that pass only once."""
        alone = (self.highest >= threshold) & (self._second < threshold)
        return int((np.bincount(self._where[alone]) ** 2).sum())


def threshold_points(
    sampler: str,
    histograms: Sequence[Histograms],
    thresholds: Sequence[int],
    prefixes: Sequence[str],
) -> Iterator[Point]:
    """Yields one sampler's points: means over the prefixes, and then figures for each prefix."""

    def stacked(name: str) -> NDArray[Any]:
        return np.array([getattr(at_prefix, name) for at_prefix in histograms])

    coverage, highest = stacked("coverage"), stacked("highest")
    counts = {
        "top_count": stacked("top"),
        "margin": stacked("margin"),
        "best_count": stacked("best"),
    }
    for index, threshold in enumerate(thresholds):
        error = math.sqrt(sum(at_prefix.support_variance(threshold) for at_prefix in histograms))
        estimates = {
            "coverage": mean_of(coverage[:, index], most=1),
            "support": around((highest >= threshold).sum() / len(prefixes), error / len(prefixes)),
            "yield_rate": share_of(counts["top_count"] >= threshold),
            "margin_rate": share_of(counts["margin"] >= threshold),
            "best_yield_rate": share_of(counts["best_count"] >= threshold),
        }
        for metric, estimate in estimates.items():
            yield Point(sampler, metric, estimate, threshold=threshold)
    for metric, values in counts.items():
        for prefix, row in zip(prefixes, values, strict=True):
            yield Point(sampler, metric, mean_of(row[None]), prefix=prefix)
