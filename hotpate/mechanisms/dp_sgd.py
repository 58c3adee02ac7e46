"""DP-SGD on opacus's optimizers, with secret sampling and noise, and a charge before each step.

Cost: each unit joins a step by a secret coin of its own. opacus clips its gradient, so one unit
more moves the sum by the clip at most. Every entry of the sum gets Gaussian noise, whether or not
any unit joined, and the divisor is public. subsampling.py prices that. Adam sees only noisy sums.

opacus would draw from torch's generators, which are not cryptographic, so the draws are made here.
"""

import math
from collections.abc import Iterable, Sequence

import torch
from opacus.optimizers import DistributedDPOptimizer, DPOptimizer
from torch import Tensor, nn

from hotpate.accounting.ledger import Account
from hotpate.mechanisms.noise import Noise
from hotpate.mechanisms.subsampling import Schedule

CLIP = 1.0
_MARGIN = 0.99  # for rounding in norms, and in each process's part of a sum
_MOST_IN_FLOAT32 = 2**17  # entries; a larger gradient's norm could be off by more than the margin

Gradients = Sequence[Tensor]  # for each parameter, a row for each of some units


class _Optimizer(DPOptimizer):  # type: ignore[misc]
    noise: Noise | None = None

    def add_noise(self) -> None:
        for parameter in self.params:
            total = parameter.summed_grad
            if self.noise and self.noise_multiplier:
                sigma = self.noise_multiplier * CLIP
                total = torch.from_numpy(
                    self.noise.add_gaussian(total.cpu().numpy().ravel(), sigma)
                )
            parameter.grad = total.to(parameter).view_as(parameter)


class _DistributedOptimizer(_Optimizer, DistributedDPOptimizer):  # type: ignore[misc]
    pass


class DpSgd:
    """A DP-SGD optimizer. Each process sums its units. Only the first charges and adds noise."""

    def __init__(
        self,
        parameters: Sequence[nn.Parameter],
        schedule: Schedule,
        size: float,
        processes: int = 1,
    ) -> None:
        """`size` is the public size of a batch."""
        self.adam, self._schedule = torch.optim.Adam(parameters), schedule
        self.optimizer = (_DistributedOptimizer if processes > 1 else _Optimizer)(
            self.adam,
            noise_multiplier=schedule.sigma,
            max_grad_norm=_MARGIN * CLIP if schedule.sigma else math.inf,
            expected_batch_size=size / processes,
        )

    def add_up(self, units: Iterable[Gradients]) -> None:
        optimizer = self.optimizer
        for parameter in optimizer.params:  # in float64, so that no unit moves others' rounding
            parameter.summed_grad = torch.zeros_like(parameter, dtype=torch.float64)
        for gradients in units:
            finite = (gradient.nan_to_num_(0, 0, 0) for gradient in gradients)
            self._hand_over([g.double() if g[0].numel() > _MOST_IN_FLOAT32 else g for g in finite])
            optimizer.clip_and_accumulate()

    def release(self, learning_rate: float, account: Account, noise: Noise) -> None:
        account.charge(self._schedule.step_cost)
        self.optimizer.noise = noise
        self.follow(learning_rate)

    def follow(self, learning_rate: float) -> None:
        """Take a step. The other processes call this while the first calls `release`."""
        self._hand_over([weight.new_zeros(0, *weight.shape) for weight in self.optimizer.params])
        self.adam.param_groups[0]["lr"] = learning_rate
        self.optimizer.step()
        self.optimizer.zero_grad(set_to_none=True)

    def _hand_over(self, gradients: Gradients) -> None:
        for parameter, rows in zip(self.optimizer.params, gradients, strict=True):
            parameter.grad_sample = rows
