"""An attack on one step of DP-SGD, by one more unit. Its gradient is far above the clip.

The attacker sees the noisy sum, which the cost covers.
"""

import math
from dataclasses import asdict
from functools import partial

import torch

from hotpate.accounting.budget import Budget
from hotpate.mechanisms.dp_sgd import CLIP, DpSgd
from hotpate.mechanisms.noise import Noise
from hotpate.mechanisms.subsampling import Schedule
from hotpate.tools.audit.experiment import Attack
from hotpate.tools.audit.faults import FIXED_BATCHES, NO_CLIPPING
from hotpate.tools.meter import Meter

_TRIALS, _RATE, _LENGTH = 20_000, 0.02, 100.0


def attack_training(budget: Budget, fault: str | None, noise: Noise) -> Attack:
    """The step gets the whole budget."""
    schedule = Schedule.within(budget.cap.rho, _RATE, 1, [budget.order])
    sgd = DpSgd([weight := torch.nn.Parameter(torch.zeros(1))], schedule, 1)
    if fault == NO_CLIPPING:
        sgd.optimizer.max_grad_norm = math.inf
    sums: list[float] = []
    sgd.optimizer.attach_step_hook(lambda _: sums.append(float(weight.grad or 0)))

    def trial(units: int) -> int:
        """The sum, in halves of a standard deviation."""
        batch = noise.poisson_sample(range(units), 1 if fault == FIXED_BATCHES else schedule.rate)
        sgd.add_up([torch.full((1, 1), _LENGTH)] for _ in batch)
        sgd.release(0, Meter(budget.cap), noise)
        return round(2 * sums.pop() / (schedule.sigma * CLIP))

    return Attack([(partial(trial, 0), partial(trial, 1))], _TRIALS, asdict(schedule))
