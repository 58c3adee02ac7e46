import math

import numpy as np
import pytest
from charges import Charges
from scipy.stats import kstest

from hotpate.accounting.budget import Budget
from hotpate.accounting.cost import Cost
from hotpate.accounting.errors import BudgetExhausted
from hotpate.accounting.ledger import Ledger
from hotpate.mechanisms.aggregators.gaussian import Argmax, Weighted
from hotpate.mechanisms.aggregators.guided import Guided
from hotpate.mechanisms.noise import Noise
from hotpate.mechanisms.protocol import FAILED, Sizing, Step
from hotpate.teachers.backends.reductions import Histogram

ALL = [Guided, Argmax, Weighted]
SIZE = 500


def opened(mechanism, rho=1e6, noise=None):
    ledger = Ledger.create(Budget(1e12, 1e-6, Cost(rho)))
    account = ledger.start_run(ledger.budget, "record").cohort_account(0)
    return mechanism.open(account, noise or Noise(0)).release, ledger


def default(kind, teachers=128, layout="solo", rho=1e6):
    return kind.calibrate(Sizing(layout, teachers, Cost(rho)))


def attempts_at(votes, count=1500):
    counts, rng = np.zeros(SIZE, dtype=np.int64), np.random.default_rng(0)
    counts[list(votes)] = list(votes.values())
    log_public = -1.5 * np.log(np.arange(1, SIZE + 1))
    return [
        (Histogram(counts), Step(prior=log_public + rng.gumbel(size=SIZE))) for _ in range(count)
    ]


def answers(mechanism, votes):
    release = mechanism.open(Charges(), Noise(0)).release
    return [release(*attempt) for attempt in attempts_at(votes)]


def assert_noise_matches_the_charge(kind, layout):
    """The noise that reaches `read` must be the noise that was charged for."""

    class Watched(kind):
        def read(self, noisy, *_):
            seen.append(noisy)
            return FAILED

    seen, charges = [], Charges()
    release = default(Watched, layout=layout).open(charges, Noise(0)).release
    for attempt in attempts_at({3: 100, 4: 28}, 1000):
        release(*attempt)
    paid_sigma = math.sqrt({"solo": 1, "pooled": 2}[layout] * 1000 / (2 * charges.spent().rho))
    noise = (np.array(seen) - attempt[0].counts) / paid_sigma
    for sample in (noise[:, 3:5], noise[:20, 5:], (noise[:, 3] - noise[:, 4]) / 2**0.5):
        assert kstest(sample.ravel(), "norm").pvalue > 0.001


@pytest.mark.parametrize("layout", ["solo", "pooled"])
@pytest.mark.parametrize("kind", ALL)
def test_noise_matches_the_charge(kind, layout):
    assert_noise_matches_the_charge(kind, layout)


def noise_30_percent_small(self, counts, noise):
    return noise.add_gaussian(counts, 0.7 * self.sigma)


def noise_only_on_voted_tokens(self, counts, noise):
    return noise.add_gaussian(counts, self.sigma) * (counts > 0)


@pytest.mark.parametrize("fault", [noise_30_percent_small, noise_only_on_voted_tokens])
@pytest.mark.parametrize("kind", ALL)
def test_broken_noise_fails_that_check(kind, fault):
    with pytest.raises(AssertionError):
        assert_noise_matches_the_charge(type("Broken", (kind,), {"add_noise": fault}), "solo")


@pytest.mark.parametrize("kind", ALL)
def test_the_charge_comes_before_the_noise(kind):
    class Spy(Noise):
        def add_gaussian(self, counts, sigma):
            spent_at_noise.append(ledger.spent())
            return counts.astype(float)

    spent_at_noise = []
    release, ledger = opened(default(kind), noise=Spy(0))
    release(*attempts_at({}, 1)[0])
    assert spent_at_noise == [default(kind).step_cost]


@pytest.mark.parametrize("kind", ALL)
def test_exactly_the_planned_steps_can_be_taken_failed_ones_included(kind):
    mechanism = default(kind, rho=1.05)
    release, ledger = opened(mechanism, rho=1.05)
    for attempt in attempts_at({}, mechanism.steps_per_cohort):
        release(*attempt)
    with pytest.raises(BudgetExhausted):
        release(*attempt)
    assert 1.05 - mechanism.step_cost.rho < ledger.spent().rho <= 1.05


@pytest.mark.parametrize("kind", ALL)
def test_a_clear_winner_is_released_with_a_signal_however_unlikely_in_public(kind):
    results = answers(default(kind), {400: 110, 7: 1})
    assert np.mean([answer == (400, True, 1) for answer in results]) > 0.9


@pytest.mark.parametrize("kind", [Argmax, Weighted])
def test_one_teacher_s_token_does_not_pass_the_threshold(kind):
    assert sum(answer.token is not None for answer in answers(default(kind), {400: 1})) <= 6


def test_guided_with_no_teachers_keeps_to_the_public_vote():
    results = answers(default(Guided), {})
    public = [step.prior.argmax() for _, step in attempts_at({})]
    assert np.mean([a.token == vote for a, vote in zip(results, public, strict=True)]) > 0.9
    assert np.mean([answer.heard for answer in results]) < 0.05


def test_weighted_keeps_a_minority_that_argmax_erases():
    def minority_share(kind):
        return np.mean([answer.token == 2 for answer in answers(default(kind), {1: 90, 2: 38})])

    assert minority_share(Weighted) == pytest.approx(38 / 128, abs=0.04)
    assert minority_share(Argmax) == 0


def test_weighted_yields_in_proportion_to_the_votes_that_pass():
    results = answers(default(Weighted), {1: 40})
    assert np.mean([answer.token == 1 for answer in results]) == pytest.approx(
        2 * 40 / 128, abs=0.04
    )
