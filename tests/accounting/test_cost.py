import math
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hotpate.accounting.cost import Cost, affordable, gaussian_cost, gaussian_sigma

amounts = st.floats(1e-9, 1e3)


@given(amounts, amounts, st.integers(0, 10**6))
def test_arithmetic_never_rounds_down(first, second, count):
    assert Fraction((Cost(first) + Cost(second)).rho) >= Fraction(first) + Fraction(second)
    assert Fraction(Cost(first).times(count).rho) >= Fraction(first) * count


@pytest.mark.parametrize("amount", [-1e-9, math.nan])
def test_no_charge_can_refund(amount):
    with pytest.raises(ValueError, match="never negative"):
        Cost(amount)


def test_gaussian_prices():
    assert gaussian_cost(16, 1) == Cost(1 / 512)
    assert gaussian_cost(16, 2) == Cost(1 / 256)
    assert gaussian_cost(0, 1).rho == math.inf


@given(amounts, st.sampled_from([1, 2]), st.integers(1, 300))
def test_calibrated_noise_pays_for_every_step_and_wastes_next_to_nothing(rho, sensitivity, steps):
    step = gaussian_cost(gaussian_sigma(rho, sensitivity, steps), sensitivity)
    assert affordable(step, rho) == steps
    assert 0.9999 * rho < sum([step] * steps, Cost()).rho <= rho
