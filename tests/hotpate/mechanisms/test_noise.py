import multiprocessing

import numpy as np
import pytest
from scipy.stats import chisquare

from hotpate.accounting.budget import Budget
from hotpate.accounting.cost import Cost
from hotpate.accounting.errors import BudgetExhausted
from hotpate.accounting.ledger import Ledger
from hotpate.mechanisms.counting import noisy_counts
from hotpate.mechanisms.noise import Noise


def test_a_fork_does_not_repeat_the_parent_s_noise():
    noise, context = Noise(), multiprocessing.get_context("fork")
    noise.generator().random()
    queue = context.SimpleQueue()
    child = context.Process(target=lambda: queue.put(noise.generator().random()))
    child.start()
    child.join()
    assert queue.get() != noise.generator().random()


def test_only_an_insecure_seed_repeats():
    np.random.seed(0)
    assert Noise().key() != Noise().key()
    assert Noise(1).generator().random() == Noise(1).generator().random()


def count_noise_fit(actual_sigma, claimed_sigma):
    ledger = Ledger.create(Budget(1e12, 1e-6, Cost(10)))
    account = ledger.start_run(ledger.budget, "record").shared_account()
    released = noisy_counts([100] * 5000, actual_sigma, account, Noise(0))
    assert all(type(count) is int for count in released)
    assert ledger.spent().rho == pytest.approx(1 / (2 * actual_sigma**2))
    edge, support = int(2.5 * claimed_sigma), np.arange(-200, 201)
    mass = np.exp(-(support**2) / (2 * claimed_sigma**2))
    expected = np.bincount(support.clip(-edge, edge) + edge, mass / mass.sum()) * len(released)
    observed = np.bincount((np.array(released) - 100).clip(-edge, edge) + edge, None, len(expected))
    return chisquare(observed, expected).pvalue


@pytest.mark.parametrize("sigma", [0.6, 4.9])
def test_the_count_has_discrete_gaussian_noise_and_not_30_percent_less(sigma):
    assert count_noise_fit(sigma, sigma) > 0.001
    assert count_noise_fit(0.7 * sigma, sigma) < 1e-9


def test_a_count_that_cannot_be_paid_for_is_not_released():
    ledger = Ledger.create(Budget(1e12, 1e-6, Cost(0.01)))
    with pytest.raises(BudgetExhausted):
        noisy_counts([5], 1, ledger.start_run(ledger.budget, "record").shared_account(), Noise())


def test_each_unit_joins_a_sample_by_a_secret_coin_of_its_own():
    noise = Noise(0)
    samples = [noise.poisson_sample(["a copy"] * 200, 0.1) for _ in range(2000)]
    sizes = [*map(len, samples)]
    assert (np.mean(sizes), np.var(sizes)) == pytest.approx((20, 18), rel=0.1)
    assert Noise().poisson_sample(range(1000), 0.1) != Noise().poisson_sample(range(1000), 0.1)
