"""Transfer: what many teachers find possible gets through. Relevance: nothing else does."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import hotpate
from hotpate.accounting.cost import UNLIMITED
from hotpate.mechanisms.aggregators.gaussian import Weighted
from hotpate.mechanisms.protocol import Sizing, Step
from hotpate.teachers.backends.reductions import Histogram
from hotpate.tools.audit.faults import AuditNoise
from hotpate.tools.meter import Meter

TEACHERS, CLASSES, DRAWS = 40, 12, 2500


@st.composite
def ensembles(draw):
    """Teachers of which the first `c` give token 0 probability `q` or more."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    c, q = draw(st.integers(TEACHERS // 2, TEACHERS)), draw(st.floats(0.03, 0.6))
    probs = rng.dirichlet(np.full(CLASSES, draw(st.sampled_from([0.02, 0.3, 3]))), TEACHERS)
    probs[:c] *= 1 - q
    probs[:c, 0] += q
    return probs, c, q


def histograms(sampler, probs):
    return sampler.histogram(np.broadcast_to(probs[:, None], (TEACHERS, DRAWS, CLASSES)))


def slack(probability):
    return 4 * np.sqrt(probability / DRAWS) + 2 / DRAWS


@settings(max_examples=30)
@given(ensembles())
def test_a_token_that_c_teachers_find_possible_often_gets_half_their_votes(ensemble):
    probs, c, q = ensemble
    counts = histograms(hotpate.CoordinatedSampler(0), probs)
    assert np.mean(counts[:, 0] >= c / 2) >= 0.34 * q


def test_independent_votes_do_not_transfer():
    counts = histograms(hotpate.IndependentSampler(), np.full((TEACHERS, CLASSES), 1 / CLASSES))
    assert np.mean(counts[:, 0] >= TEACHERS / 2) < 0.34 / CLASSES / 10


@settings(max_examples=4)
@given(ensembles())
def test_weighted_with_its_noise_transfers_and_stays_relevant(ensemble):
    probs, c, q = ensemble
    weighted = Weighted.calibrate(
        Sizing("pooled", TEACHERS, UNLIMITED, CLASSES, sigma=TEACHERS / 32)
    )
    session = weighted.open(Meter(UNLIMITED), AuditNoise(0))  # a ledger would take most of the time
    counts = histograms(hotpate.CoordinatedSampler(0), probs)
    answers = np.array([session.release(Histogram(row), Step()).token for row in counts])
    shares = np.array([np.mean(answers == token) for token in range(CLASSES)])
    # With chance 0.34 q the token has c/2 votes, and is then picked at least c/2n of the time.
    assert shares[0] >= 0.17 * q * c / TEACHERS
    gamma_times_mean = 2 * probs.mean(axis=0)
    assert (shares <= gamma_times_mean + slack(gamma_times_mean)).all()
