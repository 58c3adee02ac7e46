"""`blend` against the exact divergence between its draws on neighbouring cohorts."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from scipy.special import log_softmax, logsumexp
from scipy.stats import chisquare

from hotpate.accounting.errors import BudgetExhausted
from hotpate.mechanisms.aggregators.blend import LIFT, Blend
from hotpate.mechanisms.noise import Noise
from hotpate.mechanisms.protocol import Step
from hotpate.teachers.backends.local.votes import clipped_sum
from hotpate.teachers.backends.reductions import ScoreSum, Vote

TEACHERS = 20
EVEN = Step(log_public=np.log([0.5, 0.5]), guidance=50)
FOR, AGAINST = [30.0, 0.0], [0.0, 30.0]


def summed(logits, asked):
    rows = torch.tensor(np.array(logits)).view(-1, len(asked.baseline))
    return ScoreSum(clipped_sum(rows, asked, torch.tensor(asked.baseline)).numpy(), asked.clip)


def drawn(mechanism, logits, step, reduce=summed):
    """The log-probabilities that a token is drawn with, and what was charged before the draw."""
    charges, seen = [], []

    def add_gumbel(scores):
        seen.append((log_softmax(scores), sum(cost.rho for cost in charges)))
        return scores

    account, noise = SimpleNamespace(charge=charges.append), SimpleNamespace(add_gumbel=add_gumbel)
    session = mechanism.open(account, noise)
    session.release(reduce(logits, session.request(step)), step)
    return seen[0]


def share_of_charge(mechanism, these, those, step, reduce=summed):
    """The largest Rényi divergence over its order, as a share of the ρ that was charged."""
    (p, rho), (q, _) = (drawn(mechanism, logits, step, reduce) for logits in (these, those))
    p, q = (row[np.isfinite(p) | np.isfinite(q)] for row in (p, q))
    pairs = [(a, *pair) for a in (1.01, 2, 8, 64) for pair in ((p, q), (q, p))]
    return max(logsumexp(a * x + (1 - a) * y) / (a - 1) / a for a, x, y in pairs) / rho


@pytest.mark.parametrize("length", [4, 40])
@pytest.mark.parametrize("spare", [0, 3])
@pytest.mark.parametrize(("layout", "before"), [("solo", []), ("pooled", [AGAINST])])
def test_the_worst_teacher_costs_what_is_charged_and_hardly_less(layout, before, spare, length):
    step = replace(EVEN, spare_attempts=spare, expected_tokens=1, typical_tokens=length)
    assert 0.7 < share_of_charge(Blend(layout, TEACHERS, 3.0, 100), before, [FOR], step) <= 1


def test_no_teacher_costs_more_whatever_its_logits_and_the_public_cuts():
    rng, mechanism = np.random.default_rng(0), Blend("solo", TEACHERS, 6.0, 100)
    for _ in range(60):
        cohort = rng.normal(0, rng.choice([1, 30]), (5, 8))
        cohort[-1, rng.integers(8)] = rng.choice([np.nan, np.inf, -np.inf, 1e30, 0])
        public, mask = log_softmax(rng.normal(0, 2, 8)), rng.choice([0, 0, -2, -np.inf], 8)
        mask[0] = 0
        step = Step(log_public=public, mask=mask, vote=Vote(1, mask, 0.05), guidance=2.5)
        assert share_of_charge(mechanism, cohort[:-1], cohort, step) <= 1


def test_a_loose_clip_fails_that_check():
    def loose(logits, asked):
        return replace(summed(logits, replace(asked, clip=1.2 * asked.clip)), clip=asked.clip)

    assert share_of_charge(Blend("solo", TEACHERS, 3.0, 100), [], [FOR], EVEN, loose) > 1


def test_tokens_follow_the_softmax_and_not_the_shared_randomness():
    step = Step(log_public=np.log([0.2, 0.3, 0.5]), prior=np.array([9.0, 0, 0]))
    session = Blend("solo", 2, 1.0, 4000).open(SimpleNamespace(charge=id), Noise(0))
    result = ScoreSum(np.array([2.0, 0, -2]), 1.0)
    counts = np.bincount([session.release(result, step).token for _ in range(4000)])
    expected = np.exp(log_softmax(step.log_public + np.array([1, 0, -1])))
    assert chisquare(counts, 4000 * expected).pvalue > 0.01


def test_wide_requests_that_precede_their_releases_cannot_overspend():
    charges, mechanism = [], Blend("solo", TEACHERS, 6.0, 10)
    session = mechanism.open(SimpleNamespace(charge=charges.append), Noise(0))
    step = replace(EVEN, spare_attempts=15, expected_tokens=1)
    first, second, third = (summed([FOR], session.request(step)) for _ in range(3))
    assert [session.release(result, step).attempts for result in (first, second)] == [4, 4]
    with pytest.raises(BudgetExhausted):
        session.release(third, step)
    assert sum(cost.rho for cost in charges) <= mechanism.cost.rho


@pytest.mark.parametrize(
    ("guidance", "length", "weight"),
    [(2.5, np.inf, 2.5), (2.5, 16, 2.5), (2.5, 12, 3), (2.5, 8, 4), (2.5, 1, 4), (1, 8, 1)],
)
def test_short_records_get_more_guidance_within_the_same_clip(guidance, length, weight):
    session = Blend("solo", TEACHERS, 6.0, 10).open(SimpleNamespace(charge=id), Noise(0))
    asked = session.request(replace(EVEN, guidance=guidance, typical_tokens=length))
    assert (asked.weight, asked.clip) == (pytest.approx(weight), 6)
    assert summed([[0.0, 0.0]], asked).total == pytest.approx([-LIFT * 6] * 2, abs=1e-3)
