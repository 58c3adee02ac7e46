"""Draws an ensemble's votes once, and reads every curve off them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from hotpate.decoding.progress import Progress
from hotpate.tools.curves.budgets import Budgets
from hotpate.tools.curves.draws import SAMPLERS, draw_votes, passes
from hotpate.tools.curves.ensemble import Ensemble
from hotpate.tools.curves.points import Point
from hotpate.tools.curves.thresholds import Histograms, threshold_points, usual_thresholds
from hotpate.tools.curves.trials import Contestant

Rows = list[dict[str, Any]]


@dataclass(frozen=True)
class Questions:
    """What to measure. The fields are the checked arguments of `curves`."""

    draws: int
    thresholds: Sequence[int] | None
    epsilons: Sequence[float]
    delta: float
    length: int
    seed: int
    contestants: Sequence[Contestant]


class Study:
    def __init__(self, ensemble: Ensemble, questions: Questions, progress: Progress) -> None:
        self.ensemble, self.questions = ensemble, questions
        draws, seed, classes = questions.draws, questions.seed, ensemble.classes
        thresholds = questions.thresholds or usual_thresholds(ensemble.teachers)
        self.listing_threshold = min(thresholds, key=lambda t: abs(t - ensemble.teachers / 5))
        budgets = Budgets(
            ensemble,
            draws,
            questions.epsilons,
            questions.delta,
            questions.length,
            seed,
            questions.contestants,
        )
        self.epsilon_for_sizes = budgets.epsilon_for_sizes
        self.transfers: list[dict[str, Rows]] = []  # for each prefix and sampler
        histograms: dict[str, list[Histograms]] = {sampler: [] for sampler in SAMPLERS}
        advance = partial(progress.advance, 1)
        steps = ensemble.teachers * len(passes(classes, draws)) + draws
        with progress.bar(len(ensemble.prefixes) * steps, "teachers and draws"):
            for prefix in range(len(ensemble.prefixes)):
                drawn = draw_votes(ensemble, prefix, draws, seed, advance)
                budgets.add(prefix, drawn, advance)
                self.transfers.append({})
                for sampler, votes in drawn.votes.items():
                    counted = Histograms(votes, classes, thresholds)
                    histograms[sampler].append(counted)
                    self.transfers[-1][sampler] = self._passed(counted, drawn.mean)
        self.points: list[Point] = [
            point
            for sampler in SAMPLERS
            for point in threshold_points(
                sampler, histograms[sampler], thresholds, ensemble.prefixes
            )
        ]
        self.points += budgets.points()

    def _passed(self, histograms: Histograms, mean: Any) -> Rows:
        passed = np.flatnonzero(histograms.highest >= self.listing_threshold)
        return [
            {
                "token": self.ensemble.name_of(token),
                "threshold": self.listing_threshold,
                "highest_count": int(histograms.highest[token]),
                "mean_probability": float(f"{mean[token]:.4g}"),
            }
            for token in passed[np.argsort(-mean[passed], kind="stable")]
        ]

    def token_rows(self) -> Rows:
        return [
            {"sampler": sampler, "prefix": prefix, **row}
            for prefix, sides in zip(self.ensemble.prefixes, self.transfers, strict=True)
            for sampler, rows in sides.items()
            for row in rows
        ]
