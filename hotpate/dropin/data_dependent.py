"""The data-dependent analysis of GNMax, by Papernot et al. (2018).

It reads exact counts, so its result is private. It touches no ledger and no receipt.

A step that is ρ-zCDP has Rényi divergence αρ at order α. If, on these counts, it gives anything but
its likeliest outcome with probability q at most, their Theorem 6 has a smaller bound for small q.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hotpate.accounting.budget import epsilon_of
from hotpate.errors import PRIVATE_DATA
from hotpate.mechanisms.aggregators.gnmax import GNMax
from hotpate.teachers.backends.reductions import Floats

ORDERS = 1 + np.geomspace(0.0101, 1e6, 1000)


@dataclass(frozen=True)
class DataDependent:
    """Figures for the data's owner. None is a guarantee, and none is safe to publish."""

    warning: str
    epsilon: float
    papers_epsilon: float  # by the paper's looser conversion, to compare with published figures
    data_independent_epsilon: float  # for as many queries and expected answers
    delta: float
    expected_answers: float


def analyse(mechanism: GNMax, counts: NDArray[np.int64], delta: float) -> DataDependent:
    """`counts` is [queries, classes]. As in the paper, each answer is weighted by its chance."""
    from dp_accounting.rdp import compute_epsilon  # slow to import
    from scipy.special import log_ndtr

    test, answer = mechanism.test_cost.rho, mechanism.answer_cost.rho
    divergence, chances = np.zeros_like(ORDERS), np.ones(len(counts))
    if mechanism.test_sigma is not None:
        leads = (counts.max(axis=1) - mechanism.threshold) / mechanism.test_sigma
        chances = np.exp(log_ndtr(leads))
        for log_q in log_ndtr(-np.abs(leads)):
            divergence += renyi_bound(log_q, test, ORDERS)
    for chance, log_q in zip(chances, log_upset(counts, mechanism.sigma), strict=True):
        divergence += chance * renyi_bound(log_q, answer, ORDERS)
    answers = float(chances.sum())
    independent = epsilon_of(len(counts) * test + answers * answer, delta)
    return DataDependent(
        warning=PRIVATE_DATA,
        # Both are upper bounds. The independent one can be less, as it tries more orders.
        epsilon=min(independent, float(compute_epsilon(ORDERS, divergence, delta)[0])),
        papers_epsilon=float((divergence - math.log(delta) / (ORDERS - 1)).min()),
        data_independent_epsilon=independent,
        delta=delta,
        expected_answers=answers,
    )


def log_upset(counts: NDArray[np.int64], sigma: float) -> Floats:
    """For each query, ln q: a union bound on noise lifting any rival over the top class."""
    from scipy.special import log_ndtr, logsumexp

    ranked = np.sort(counts, axis=1)
    overtakes = log_ndtr((ranked[:, :-1] - ranked[:, -1:]) / (math.sqrt(2) * sigma))
    log_q: Floats = np.minimum(logsumexp(overtakes, axis=1), math.log1p(-1 / counts.shape[1]))
    return log_q


def renyi_bound(log_q: float, rho: float, orders: Floats) -> Floats:
    """Theorem 6 at each order, or αρ where that is less or the theorem does not apply.

    The theorem uses the divergences at two higher orders, chosen as in the paper's Proposition 10.
    """
    usual, lower = orders * rho, math.sqrt(-log_q / rho)
    upper = lower + 1
    # The last condition keeps the bound rising in q, so that an upper bound on q will do.
    if lower <= 1 or log_q > lower * ((lower - 1) * rho - math.log1p(2 / (lower - 1))):
        return usual
    log_stays = _log_complement(log_q)
    log_a = log_stays - _log_complement((log_q + lower * rho) * (lower - 1) / lower)
    log_b = upper * rho - log_q / lower
    moment = np.logaddexp(log_stays + (orders - 1) * log_a, log_q + (orders - 1) * log_b)
    return np.where(orders < upper, np.clip(moment / (orders - 1), 0, usual), usual)


def _log_complement(log_p: float) -> float:
    """ln(1 − p), exact for p near 0 and near 1."""
    return math.log1p(-math.exp(log_p)) if log_p < -1 else math.log(-math.expm1(log_p))
