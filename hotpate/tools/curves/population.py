"""The tokens that blocks of sampled teachers would buy from a population, priced as in `generate`.

The measured teachers stand for the population's, so m of them stand for a sample of mean size m.
That leaves out how a real sample's size varies, by about √m.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from hotpate.accounting.budget import Budget
from hotpate.accounting.cost import affordable
from hotpate.mechanisms.blocks import TeacherSampling
from hotpate.mechanisms.protocol import BuiltIn
from hotpate.tools.curves.trials import AMPLE_EPSILON, Trial, calibrated

SMALLEST_SAMPLE = 48  # the least that `generate` chooses by itself
_BLOCK_ATTEMPTS = np.unique(np.round(2 ** np.arange(0, 10, 1 / 3)))


def best_sampling(trial: Trial, population: int, budget: Budget) -> TeacherSampling:
    """The block cap that buys the most tokens, with as many blocks as the budget pays for.

    A small cap has the lowest price for its ρ. But gnmax starts an attempt only if it could pay for
    an answer, so it wastes less of a large one.
    """
    cheapest, dearest = _attempt_costs(trial)
    rate, choices = trial.setup.teachers / population, []
    for cap in (dearest + cheapest * (_BLOCK_ATTEMPTS - 1)) * (1 + 1e-9):
        one = TeacherSampling(rate, float(cap), 1, (budget.order,))
        choices.append(replace(one, blocks=affordable(one.block_cost, budget.cap.rho)))
    return max(choices, key=lambda sampling: sampled_tokens(trial, sampling, slice(None)))


def sampled_tokens(trial: Trial, sampling: TeacherSampling, draws: Any) -> float:
    """The tokens that teachers decide in all the blocks, judged by the attempts at `draws`."""
    if not sampling.blocks:
        return 0.0
    # The attempts come in a random order, and a block starts at each of them in turn.
    spent = np.random.default_rng(0).permutation(np.array(trial.spent)[:, draws].ravel())
    room = sampling.block_rho - _attempt_costs(trial)[1]
    rounds, room = divmod(room, spent.sum())
    before = np.concatenate([[0], np.tile(spent, 2).cumsum()])
    ends = before.searchsorted(before[: len(spent)] + room, side="right")
    attempts = rounds * len(spent) + (ends - np.arange(len(spent))).mean()
    return float(sampling.blocks * attempts * np.array(trial.decided)[:, draws].mean())


def _attempt_costs(trial: Trial) -> tuple[float, float]:
    """The ρ of an attempt that fails, and of one that yields."""
    mechanism, _ = calibrated(trial.setup, AMPLE_EPSILON)
    assert isinstance(mechanism, BuiltIn)
    return mechanism.least_cost(1, 0).rho, mechanism.least_cost(1, 1).rho
