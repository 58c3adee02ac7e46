import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import log_ndtr

from hotpate.accounting.budget import Budget, epsilon_of


def exact_gaussian_delta(rho, epsilon):
    """The tight δ(ε) of a Gaussian mechanism (Balle and Wang, 2018), as an independent check."""
    mu = math.sqrt(2 * rho)
    return math.exp(log_ndtr(mu / 2 - epsilon / mu)) - math.exp(
        epsilon + log_ndtr(-mu / 2 - epsilon / mu)
    )


@pytest.mark.parametrize(
    ("epsilon", "rho"), [(0.1, 0.000321047), (1, 0.0243559), (4, 0.311064), (8, 1.05235)]
)
def test_the_largest_rho(epsilon, rho):
    assert 0.9999 * rho <= Budget.of(epsilon, 1e-6).cap.rho <= 1.00001 * rho


@settings(max_examples=30)
@given(st.floats(-3, 3), st.floats(-12, -2))
def test_a_budget_is_on_the_safe_side(log_epsilon, log_delta):
    epsilon, delta = 10**log_epsilon, 10**log_delta
    rho = Budget.of(epsilon, delta).cap.rho
    assert epsilon_of(rho, delta) <= epsilon
    assert exact_gaussian_delta(rho, epsilon) <= delta


def test_the_independent_check_notices_noise_30_percent_small():
    assert exact_gaussian_delta(Budget.of(4, 1e-6).cap.rho / 0.7**2, 4) > 1e-6


def test_delta_that_is_set_aside_is_not_converted():
    budget = Budget.of(1, 1e-6, set_aside=5e-7)
    assert budget.cap.rho == pytest.approx(Budget.of(1, 5e-7).cap.rho)
    assert budget.epsilon_for(budget.cap.rho) == pytest.approx(1)


def test_a_portion_may_be_the_whole_and_takes_like_shares_of_both_caps():
    whole = Budget.of(8, 1e-6, set_aside=1e-7)
    assert whole.portion(8, 1e-6).cap.within(whole.cap)
    part = whole.portion(2, 1e-6).cap
    assert part.delta_extra / 1e-7 == pytest.approx(part.rho / whole.cap.rho)
    assert whole.portion(2, 1e-9).cap.delta_extra == pytest.approx(1e-10)
