import math

import dp_accounting
import pytest
import torch

from hotpate.accounting.budget import Budget
from hotpate.accounting.cost import UNLIMITED, Cost
from hotpate.accounting.errors import BudgetExhausted
from hotpate.mechanisms.dp_sgd import CLIP, DpSgd
from hotpate.mechanisms.noise import Noise
from hotpate.mechanisms.subsampling import Schedule
from hotpate.tools.meter import Meter

SCHEDULE = Schedule(0.1, 1, 2.0, (8.0,))


def released(units, size=5, cap=UNLIMITED):
    """The gradient that Adam gets, for two parameters together."""
    weights, seen = [torch.nn.Parameter(torch.zeros(n)) for n in (3, 20_000)], []
    sgd = DpSgd(weights, SCHEDULE, size)
    sgd.adam.register_step_pre_hook(lambda *_: seen.append(torch.cat([w.grad for w in weights])))
    sgd.add_up([torch.full((1, len(weight)), value) for weight in weights] for value in units)
    sgd.release(0.1, Meter(cap), Noise(0))
    return seen[0]


@pytest.mark.parametrize("value", [0.1, 1e6, 1e38, math.inf, math.nan])
def test_one_unit_moves_the_sum_by_the_clip_at_most_and_never_the_divisor(value):
    moved = 5 * (released([1.0, 2.0, value]) - released([1.0, 2.0])).norm()
    assert (0.98 * CLIP if value < 1e7 else 0) <= moved <= CLIP


def test_a_step_with_no_unit_gets_the_same_noise():
    assert (5 * released([])).std() == pytest.approx(SCHEDULE.sigma * CLIP, rel=0.02)


def test_no_step_is_taken_without_budget():
    with pytest.raises(BudgetExhausted):
        released([1.0], cap=Cost(SCHEDULE.step_cost.rho / 2))


@pytest.mark.parametrize(
    ("epsilon", "rate", "steps"), [(0.1, 0.01, 50), (1, 0.01, 300), (4, 0.2, 20), (8, 1, 3)]
)
def test_the_pld_accountant_never_finds_more_than_the_budget(epsilon, rate, steps):
    budget = Budget.of(epsilon, 1e-6)
    schedule = Schedule.within(budget.cap.rho, rate, steps, [budget.order])
    assert 0.99 * epsilon < budget.epsilon_for(schedule.cost.rho, at_own_order=True) <= epsilon
    step = dp_accounting.PoissonSampledDpEvent(rate, dp_accounting.GaussianDpEvent(schedule.sigma))
    accountant = dp_accounting.pld.PLDAccountant(value_discretization_interval=epsilon / 2000)
    assert accountant.compose(step, steps).get_epsilon(1e-6) <= epsilon


def test_the_orders_are_the_specification_s_and_a_step_pays_for_the_dearest():
    orders = [Budget.of(epsilon, 1e-6).order for epsilon in (1, 4, 8)]
    assert orders == pytest.approx([22, 7.2, 4.4], rel=0.01)
    alone = [Schedule(0.01, 1, 1.0, (order,)).step_cost.rho for order in orders]
    assert Schedule(0.01, 1, 1.0, tuple(orders)).step_cost.rho == max(alone) > 100 * min(alone)


def test_a_long_gradient_is_clipped_too():
    """In float32 its small entries would vanish from the norm."""
    gradient = torch.full((1, 2**23), 2e-4)
    gradient[0, :64] = 1
    sgd = DpSgd([weight := torch.nn.Parameter(torch.zeros(2**23))], SCHEDULE, 1)
    sgd.add_up([[gradient]])
    assert weight.summed_grad.norm() == pytest.approx(sgd.optimizer.max_grad_norm, rel=1e-5)
