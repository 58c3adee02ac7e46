"""The price of a block, against exact divergences and against dp-accounting."""

import math

import dp_accounting
import numpy as np
import pytest
from scipy.special import logsumexp

from hotpate.accounting.budget import Budget
from hotpate.accounting.cost import Cost
from hotpate.accounting.errors import BudgetExhausted
from hotpate.accounting.ledger import Ledger
from hotpate.mechanisms.blocks import TeacherSampling, block_price
from hotpate.mechanisms.noise import Noise

ORDERS = (1.5, 2, 3.9, 7, 7.2, 21.9, 22)
_ALL_ORDERS = np.concatenate([1 + np.geomspace(1e-3, 1, 30), np.arange(2, 60)])


def divergence(p, q, order):
    return logsumexp(np.multiply.outer(order, np.log(p / q)) + np.log(q), axis=-1) / (order - 1)


def rho_of(p, q):
    return max((divergence(a, b, _ALL_ORDERS) / _ALL_ORDERS).max() for a, b in ((p, q), (q, p)))


def mechanisms():
    """Outputs without the unit and with it: random pairs, and a Gaussian on a grid."""
    rng = np.random.default_rng(0)
    for _ in range(150):
        without = rng.dirichlet(np.full(rng.integers(2, 6), rng.choice([0.3, 3]))) + 1e-9
        moved = without * np.exp(rng.choice([0.2, 1, 3]) * rng.normal(size=len(without)))
        yield without / without.sum(), moved / moved.sum(), 10 ** rng.uniform(-2, -0.05)
    for sigma, rate in ((3, 0.03), (1.5, 0.01), (4, 0.5)):
        without, moved = (np.exp(-((np.arange(-40, 41) - m) ** 2) / (2 * sigma**2)) for m in (0, 1))
        yield without / without.sum(), moved / moved.sum(), rate


def worst_share(price):
    """The most of `price` that a true divergence comes to, in each direction."""
    worst = np.zeros(2)
    for without, moved, rate in mechanisms():
        mixed, rho = (1 - rate) * without + rate * moved, rho_of(without, moved)
        for order in ORDERS:
            both = [divergence(mixed, without, order), divergence(without, mixed, order)]
            worst = np.maximum(worst, np.divide(both, order * price(rate, rho, [order])))
    return worst


def test_the_price_bounds_exact_divergences_in_both_directions_and_is_tight():
    adding, removing = worst_share(block_price)
    assert 0.999 < adding <= 1 + 1e-6
    assert 0.9 < removing <= 1 + 1e-6


@pytest.mark.parametrize(
    "too_low",
    [
        lambda rate, rho, orders: rate**2 * rho,
        lambda rate, rho, orders: block_price(rate, rho, [max(2, math.floor(orders[0]))]),
        lambda rate, rho, orders: block_price(rate, 0.95 * rho, orders),
    ],
    ids=["the square of the rate", "the whole order below", "a cap 5% too low"],
)
def test_that_check_refutes_a_price_that_is_too_low(too_low):
    assert worst_share(too_low).max() > 1.01


@pytest.mark.parametrize("rate", [1e-4, 0.032, 0.6])
@pytest.mark.parametrize("rho", [0.002, 0.078, 0.5])
def test_whole_orders_agree_with_dp_accounting(rate, rho):
    orders = [2, 7, 22, 170]
    gaussian = dp_accounting.GaussianDpEvent((2 * rho) ** -0.5)
    accountant = dp_accounting.rdp.RdpAccountant(orders)
    theirs = accountant.compose(dp_accounting.PoissonSampledDpEvent(rate, gaussian)).rdp
    ours = [order * block_price(rate, rho, [order]) for order in orders]
    assert ours == pytest.approx(theirs, rel=1e-5)


def test_the_price_holds_at_every_order_given_and_is_never_above_the_cap():
    prices = [block_price(0.03, 0.17, [order]) for order in (3.9, 22)]
    assert block_price(0.03, 0.17, [3.9, 22]) == max(prices) > 2 * min(prices)
    for rate, orders in ((1, [22]), (0.03, []), (0.03, [1e6]), (0.03, [1]), (0.03, [math.nan])):
        assert block_price(rate, 0.17, orders) == 0.17


@pytest.mark.parametrize(
    ("epsilon", "order", "units", "teachers", "records"),
    [
        (1, 22, 640, 128, 5),
        (1, 22, 640, 192, 7),
        (1, 22, 3000, 96, 149),
        (1, 22, 25_000, 64, 10_300),
        (4, 7, 640, 64, 69),
        (4, 7, 3000, 48, 1525),
    ],
)
def test_reference_figures(epsilon, order, units, teachers, records):
    """Records of 40 tokens by blend with a clip of 6, one to a block, on 60% of the budget."""
    budget, cap = Budget.of(epsilon, 1e-6), 40 * 6**2 / (2 * teachers**2)
    for orders, tolerance in (((order,), 0.01), ((budget.order,), 0.1)):
        price = TeacherSampling(teachers / units, cap, 1, orders).block_cost
        assert 0.6 * budget.cap.rho / price.rho == pytest.approx(records, rel=tolerance, abs=1)


def test_a_block_is_paid_for_before_its_draw_and_is_held_to_its_cap():
    budget = Budget.of(1, 1e-6)
    ledger = Ledger.create(budget).start_run(budget, "record").cohort_account(0)
    sampling, draws = TeacherSampling(0.5, 0.04, 1, (budget.order,)), []

    class Watched(Noise):
        def poisson_sample(self, units, rate):
            draws.append(ledger.spent())
            return super().poisson_sample(units, rate)

    _, account = sampling.draw(range(100), ledger, Watched())
    account.charge(Cost(0.03))
    for cost, later in ((Cost(0.011), None), (Cost(0, 1e-9), None), (Cost(0.006), Cost(0.006))):
        with pytest.raises(BudgetExhausted):
            account.charge(cost, later)
    with pytest.raises(BudgetExhausted):
        sampling.draw(range(100), ledger, Watched())
    assert draws == [sampling.block_cost]
