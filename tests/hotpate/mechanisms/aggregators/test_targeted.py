from contextlib import suppress
from functools import partial

import numpy as np
import pytest
from charges import Charges
from scipy.stats import chisquare

import hotpate
from hotpate import BudgetExhausted
from hotpate.accounting.cost import Cost
from hotpate.mechanisms.aggregators.gnmax import GNMax
from hotpate.mechanisms.aggregators.targeted import PATIENCE, Between, Sparse
from hotpate.mechanisms.noise import Noise
from hotpate.mechanisms.protocol import Step
from hotpate.teachers.backends.reductions import Histogram

TEACHERS = 10_000


def aggregator(name, classes, **options):
    defaults = {"epsilon": 1, "teachers": TEACHERS, "insecure_noise_seed": 0}
    return hotpate.Aggregator(name, classes=classes, **{**defaults, **options})


def until_spent(answer, most=10**6):
    answers = []
    with suppress(BudgetExhausted):
        while len(answers) < most:
            answers.append(answer())
    return answers


def yields(answers):
    return [answer for answer in answers if answer is not None]


def opened(mechanism, account, noise):
    return partial(mechanism.open(account, noise).release, step=Step())


def test_identical_teachers_yield_for_free_when_hot_and_next_to_never_when_cold():
    uniform, sampler = np.full(1000, 0.001), hotpate.CoordinatedSampler(0)
    everyone = np.broadcast_to(uniform, (TEACHERS, 1000))
    assert sampler.histogram(everyone).max() == TEACHERS  # so one vote stands for all
    between, answers = aggregator("between", 1000), []
    for _ in range(8):  # scripts/paper/diversity_claims.py goes on to 100,000
        answers += between(TEACHERS * sampler.histogram(np.broadcast_to(uniform, (1, 1000, 1000))))
    assert len(yields(answers)) == 8000
    assert chisquare(np.bincount(answers, minlength=1000)).pvalue > 0.001
    receipt = between.receipt
    assert Cost(**receipt["spent"]).within(Cost(**receipt["budget"]))

    # Identical independent teachers' counts are multinomial.
    gnmax, rng = GNMax(**aggregator("gnmax", 1000).receipt["mechanism"]), np.random.default_rng(0)
    release = opened(gnmax, Charges(), Noise(0))
    assert hotpate.IndependentSampler().histogram(everyone).max() < 40
    cold = until_spent(
        lambda: release(Histogram(rng.multinomial(TEACHERS, uniform))).token, most=10_000
    )
    assert len(yields(cold)) < 10


def test_sparse_pays_once_a_yield_and_releases_only_what_teachers_share():
    teachers, shared = 400, np.array([0.025, 0.015, 0.01])
    probs = np.hstack([np.tile(shared, (teachers, 1)), 0.95 * np.eye(teachers)]).astype(np.float32)
    sparse = aggregator("sparse", probs.shape[1], teachers=teachers, epsilon=100, layout="solo")
    sampler = hotpate.CoordinatedSampler(0)
    answers = until_spent(lambda: sparse(sampler.histogram(probs)))
    released = yields(answers)
    assert len(released) == sparse.receipt["mechanism"]["hits"] > 400
    assert len(answers) > 8 * len(released)
    assert set(released) == {0, 1, 2}
    assert np.bincount(released) / len(released) == pytest.approx(shared / 0.05, abs=0.06)


def five_groups(name, most=10**6, **options):
    """The yields, by group, of five equal groups that each spread over ten tokens of their own."""
    probs, sampler = np.kron(np.eye(5), np.full(10, 0.1)), hotpate.CoordinatedSampler(0)
    private = aggregator(name, 50, layout="solo", **options)
    answers = until_spent(lambda: private.from_votes(sampler.votes(probs).repeat(2000)), most)
    return np.bincount(np.array(yields(answers)) // 10, minlength=5)


def test_five_groups_each_get_their_share_and_individual_charging_yields_far_more():
    weighted = five_groups("weighted", most=1500)
    plain, individual = five_groups("sparse"), five_groups("sparse", individual_charging=True)
    for counts in (weighted, plain, individual):
        assert counts.min() > 20
        assert chisquare(counts).pvalue > 0.01
    assert individual.sum() >= 2.5 * plain.sum() > 0


def between(layout="solo", **changes):
    exact = {
        "epsilon0": 30.0,
        "hits": 3,
        "delta_star": 1e-7,
        "max_attempts": 50,
        "low": 5,
        "high": 8,
    }
    return Between(layout, 100, **{**exact, "epsilon0": 12.0, **changes})


@pytest.mark.parametrize(
    ("layout", "margin", "token", "attempts"),
    [
        ("solo", 4, None, 50),
        ("solo", 5, None, 3),
        ("solo", 7, None, 3),
        ("solo", 8, 1, 50),
        ("pooled", 8, None, 50),
        ("pooled", 9, None, 3),
        ("pooled", 14, None, 3),
        ("pooled", 15, 1, 50),
    ],
)
def test_between_halts_at_its_last_hit_or_attempt_and_is_paid_once(layout, margin, token, attempts):
    mechanism, charges = between(layout), Charges()
    release, histogram = (
        opened(mechanism, charges, Noise(0)),
        Histogram(np.array([3, 20 + margin, 20])),
    )
    assert until_spent(lambda: release(histogram).token) == [token] * attempts
    assert charges == [mechanism.cost]


def test_between_prepays_an_unstable_release_for_every_attempt():
    cost = between(epsilon0=1.0).cost
    assert cost.delta_extra == pytest.approx(1e-7 + 50 * np.exp(-7) / (1 + np.exp(-1)))


def noise_variance(mechanism, noise):
    """Of all the noise that the mechanism draws, on voted and unvoted tokens alike."""
    seen, honest = [], noise.add_discrete_laplace
    noise.add_discrete_laplace = lambda x, scale: (y := honest(x, scale), seen.append(y - x))[0]
    release, histogram = opened(mechanism, Charges(), noise), Histogram.of(np.array([0]), 4)
    until_spent(lambda: release(histogram), 4000)
    return np.var(seen, axis=0)


@pytest.mark.parametrize(
    ("mechanism", "scale", "noised"),
    [
        (between(epsilon0=0.1, max_attempts=4000, low=900, high=901), 10, 1),
        (between("pooled", epsilon0=0.1, max_attempts=4000, low=900, high=901), 10, 1),
        (Sparse("solo", 100, 0.1, 3, 1e-7, 4000, 900, False), 10, 4),
        (Sparse("solo", 100, 0.1, 3, 1e-7, 4000, 900, True), 10, 4),
        (Sparse("pooled", 100, 0.1, 3, 1e-7, 4000, 900, False), 20, 4),
    ],
)
def test_the_noise_has_the_scale_that_was_paid_for(mechanism, scale, noised):
    class Small(Noise):
        def add_discrete_laplace(self, counts, scale):
            return super().add_discrete_laplace(counts, 0.7 * scale)

    expected = pytest.approx([2 * scale**2] * noised, rel=0.2)
    assert noise_variance(mechanism, Noise(0)) == expected
    assert noise_variance(mechanism, Small(0)) != expected


def test_a_teacher_stops_voting_at_its_last_hit_and_the_block_ends_by_a_public_rule():
    mechanism = Sparse("solo", 1, 12.0, 3, 1e-7, 10**6, 2, individual_charging=True)
    release = opened(mechanism, Charges(), Noise(0))
    first_pair, second_pair = (Histogram.of(np.array(v), 3) for v in ([0, 0, 1, 2], [0, 1, 2, 2]))
    assert [release(first_pair).token for _ in range(5)] == [0, 0, 0, None, None]
    assert until_spent(lambda: release(second_pair).token) == [2] * 3 + [None] * PATIENCE
